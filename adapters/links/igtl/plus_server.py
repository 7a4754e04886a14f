"""An OpenIGTLink server that behaves as PLUS does, to play a file to whoever connects."""

import logging
import threading
from contextlib import suppress

from sonograde.adapters.links.address import Address
from sonograde.adapters.links.igtl.client import SendOnlyConnection
from sonograde.adapters.links.igtl.sending import message_for
from sonograde.adapters.links.tcp import hang_up, listen, set_tcp_options
from sonograde.models.errors import InputError
from sonograde.streamer.events import Event
from sonograde.streamer.limits import MAX_CLIENTS

log = logging.getLogger(__name__)

_GREETING_S = 0.3
"""How long a new client has to ask for header version 2."""


class SimulatedPlusServer:
    """Every client gets every message from the moment it joins, and the slowest sets the pace."""

    def __init__(self, address: Address) -> None:
        if not address.is_loopback:
            raise InputError(
                f"Listening on {address} would give the file to anyone on the network. "
                "Listen on 127.0.0.1, and reach it through a tunnel."
            )
        self._listener = listen(address, "OpenIGTLink")
        self._clients: list[SendOnlyConnection] = []
        self._joined = threading.Condition()
        threading.Thread(target=self._accept, name="igtl plus server", daemon=True).start()
        log.info("Waiting for a client on igtl://%s", address)
        self._await_client()

    def send(self, event: Event) -> None:
        """Send an event to every client. With none left, wait for the next, so that no event is lost."""
        while True:
            clients = self._await_client()
            messages = {
                version: message_for(event, version) for version in {client.version for client in clients}
            }
            delivered = [self._deliver(client, messages[client.version]) for client in clients]
            if any(delivered):
                return

    def close(self) -> None:
        hang_up(self._listener)
        self._listener.close()
        for client in list(self._clients):
            client.close()

    def _await_client(self) -> list[SendOnlyConnection]:
        with self._joined:
            while not self._clients:
                self._joined.wait(0.5)  # on Windows, Ctrl-C cannot interrupt a wait without an end
            return list(self._clients)

    def _deliver(self, client: SendOnlyConnection, message: bytes) -> bool:
        try:
            client.send(message)
        except OSError as error:
            log.warning("A client has left: %s", error.strerror or error)
            self._clients.remove(client)
            client.close(0)
            return False
        return True

    def _accept(self) -> None:
        with suppress(OSError):  # the listener has been closed
            while True:
                connection, _ = self._listener.accept()
                if len(self._clients) >= MAX_CLIENTS:
                    connection.close()
                    continue
                client = SendOnlyConnection(set_tcp_options(connection))
                client.has_received.wait(_GREETING_S)
                with self._joined:
                    self._clients.append(client)
                    self._joined.notify()
