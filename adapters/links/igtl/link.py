"""Runs one `[[igtl]]` link: accepts or reconnects its peers, and reports the link's state."""

import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal

from sonograde.adapters.links.igtl.content import GREETING
from sonograde.adapters.links.igtl.outputs import Outputs, devices_showing
from sonograde.adapters.links.igtl.peer import Peer
from sonograde.adapters.links.igtl.settings import IgtlSettings
from sonograde.adapters.links.tcp import hang_up, listen, set_tcp_options
from sonograde.streamer.events import Drop, Event, LinkChange
from sonograde.streamer.limits import MAX_CLIENTS
from sonograde.streamer.results import Result
from sonograde.streamer.state import State

_RETRY_S = 0.25
_CONNECT_TIMEOUT_S = 2.0
_WATCH_S = 1.0
"""How often peers are checked for a stall."""
_FLUSH_S = 0.3
"""How long viewers are given to take the blanked outputs when the link closes."""


class IgtlLink:
    def __init__(self, settings: IgtlSettings, submit: Callable[[Event], None], state: State) -> None:
        self.name = f"igtl://{settings.address}"
        self._settings = settings
        self._submit = submit
        self._outputs = Outputs(state) if settings.sends_results else None
        self._peers: tuple[Peer, ...] = ()
        self._reported: tuple[object, ...] = ()
        self._lock = threading.RLock()
        self._closing = threading.Event()
        self._listener = listen(settings.address, "OpenIGTLink") if settings.listen else None
        if self._listener:
            self._report()
        work = self._accept if self._listener else self._keep_connected
        self._thread = threading.Thread(target=work, name=self.name, daemon=True)
        self._thread.start()

    def publish(self, results: Sequence[Result]) -> None:
        if self._outputs and (names := devices_showing(results)):
            self._outputs.changed(names)
            for peer in self._peers:
                peer.mark_due(names)

    def close(self) -> None:
        deadline = time.perf_counter() + _FLUSH_S
        with self._lock:
            self._closing.set()
            peers = self._peers
        if self._listener:
            hang_up(self._listener)
            self._listener.close()
        for peer in peers:
            peer.finish(deadline)
        self._thread.join(0.1)

    def _accept(self) -> None:
        assert self._listener
        while not self._closing.is_set():
            try:
                self._listener.settimeout(_WATCH_S)
                connection, (host, *_) = self._listener.accept()
            except TimeoutError:
                pass
            except OSError:  # closed, or out of file handles for now
                self._closing.wait(_RETRY_S)
            else:
                self._admit(connection, host)
            for peer in self._peers:
                peer.cut_if_stalled()

    def _admit(self, connection: socket.socket, host: str) -> None:
        if not self._settings.allows(host):
            reason, detail = "not_allowed", f"{host} was refused; add it to `allow` if it belongs here"
        elif len(self._peers) >= MAX_CLIENTS:
            reason, detail = "too_many_clients", f"{host} was refused: the limit is {MAX_CLIENTS} clients"
        else:
            self._add(connection)
            return
        connection.close()
        self._submit(Drop(arrival=time.perf_counter(), device=self.name, reason=reason, detail=detail))

    def _keep_connected(self) -> None:
        while not self._closing.is_set():
            try:
                connection = socket.create_connection(self._settings.address, _CONNECT_TIMEOUT_S)
                if self._settings.greet and not self._outputs:
                    with suppress(OSError):  # the reader will meet the same error
                        connection.sendall(GREETING)
            except (OSError, UnicodeError) as error:
                self._report(getattr(error, "strerror", None) or str(error))
            else:
                peer = self._add(connection)
                while peer and not peer.closed.wait(_WATCH_S):
                    peer.cut_if_stalled()
            self._closing.wait(_RETRY_S)

    def _add(self, connection: socket.socket) -> Peer | None:
        with self._lock:
            if self._closing.is_set():
                connection.close()
                return None
            with suppress(OSError):  # it has left already, and the reader will say so
                set_tcp_options(connection)
            peer = Peer(connection, self.name, self._submit, self._outputs, self._report)
            self._peers += (peer,)
            self._report()
            peer.start()
            return peer

    def _report(self, detail: str = "") -> None:
        """Forget the peers that have left, and submit the link's state if it has changed."""
        with self._lock:
            if not self._listener:
                detail = next((peer.close_reason for peer in self._peers if peer.closed.is_set()), detail)
            self._peers = tuple(peer for peer in self._peers if not peer.closed.is_set())
            now = (self._state(), len(self._peers), detail)
            if now != self._reported and not self._closing.is_set():
                self._reported = now
                arrival = time.perf_counter()
                self._submit(
                    LinkChange(arrival=arrival, link=self.name, state=now[0], peers=now[1], detail=detail)
                )

    def _state(self) -> Literal["listening", "connected", "frozen", "down"]:
        if not self._peers:
            return "listening" if self._listener else "down"
        sources = [peer for peer in self._peers if peer.is_source]
        return "frozen" if sources and all(peer.frozen for peer in sources) else "connected"
