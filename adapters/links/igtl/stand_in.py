"""A server that behaves as PLUS does, for playing a file to whoever connects."""

import logging
import threading
from contextlib import suppress

from sonograde.adapters.links.address import Address
from sonograde.adapters.links.igtl.client import Feed
from sonograde.adapters.links.igtl.sending import message_for
from sonograde.adapters.links.igtl.sockets import hang_up, tune
from sonograde.adapters.links.listening import listen
from sonograde.models.errors import InputError
from sonograde.streamer.events import Event
from sonograde.streamer.limits import MAX_CLIENTS

log = logging.getLogger(__name__)

_GREETING_S = 0.3
"""How long a new client has to ask for header version 2."""


class PlusStandIn:
    """Every client gets every message from the moment it joins, and the slowest sets the pace."""

    def __init__(self, address: Address) -> None:
        if not address.is_loopback:
            raise InputError(
                f"Listening on {address} would give the file to anyone on the network. "
                "Listen on 127.0.0.1, and reach it through a tunnel."
            )
        self._listener = listen(address, "OpenIGTLink")
        self._feeds: list[Feed] = []
        self._joined = threading.Condition()
        threading.Thread(target=self._accept, name="igtl stand-in", daemon=True).start()
        log.info("Waiting for a client on igtl://%s", address)
        self._await_client()

    def send(self, event: Event) -> None:
        """With no client left it waits for the next, so that nothing is played to nobody."""
        while True:
            feeds = self._await_client()
            messages = {version: message_for(event, version) for version in {feed.version for feed in feeds}}
            delivered = [self._deliver(feed, messages[feed.version]) for feed in feeds]
            if any(delivered):
                return

    def close(self) -> None:
        hang_up(self._listener)
        self._listener.close()
        for feed in list(self._feeds):
            feed.close()

    def _await_client(self) -> list[Feed]:
        with self._joined:
            while not self._feeds:
                self._joined.wait(0.5)  # on Windows, Ctrl-C cannot interrupt a wait without an end
            return list(self._feeds)

    def _deliver(self, feed: Feed, message: bytes) -> bool:
        try:
            feed.send(message)
        except OSError as error:
            log.warning("A client has left: %s", error.strerror or error)
            self._feeds.remove(feed)
            feed.close(0)
            return False
        return True

    def _accept(self) -> None:
        with suppress(OSError):  # the listener has been closed
            while True:
                connection, _ = self._listener.accept()
                if len(self._feeds) >= MAX_CLIENTS:
                    connection.close()
                    continue
                feed = Feed(tune(connection))
                feed.heard.wait(_GREETING_S)
                with self._joined:
                    self._feeds.append(feed)
                    self._joined.notify()
