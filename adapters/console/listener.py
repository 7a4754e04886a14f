"""Runs a web application on a thread of its own, with limits on what a peer can hold."""

import asyncio
import logging
import socket
import ssl
import threading
from contextlib import suppress
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from sonograde.streamer.limits import MAX_CLIENTS

MAX_REQUEST_BYTES = 8 << 10
"""The limit for a request's body, other than a file, and for a message on the WebSocket."""
MAX_CONNECTIONS = 8 * MAX_CLIENTS
"""A browser opens up to six connections while it loads the page."""
REQUEST_DEADLINE_S = 10.0
_CLOSE_S = 0.4


class _LimitedListeningSocket(socket.socket):
    """Limits the connections. uvicorn takes any number, and hears of one only after its TLS handshake."""

    _open: tuple[socket.socket, ...] = ()

    def accept(self) -> tuple[socket.socket, Any]:
        connection, address = super().accept()
        self._open = tuple(each for each in self._open if each.fileno() != -1)
        if len(self._open) >= MAX_CONNECTIONS:
            connection.close()
            raise ConnectionAbortedError  # which asyncio takes for a peer that has left
        self._open += (connection,)
        return connection, address


class _HttpWithDeadline(H11Protocol):
    """Drops a connection whose request is not complete in time. uvicorn would wait for ever."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.loop.call_later(REQUEST_DEADLINE_S, self._drop_if_unfinished)

    def _drop_if_unfinished(self) -> None:
        if self in self.connections and (self.cycle is None or self.cycle.more_body):
            self.transport.abort()


class WebServer(uvicorn.Server):
    """A uvicorn server that starts at once, on its own thread, with the given event loop."""

    def __init__(
        self, app: ASGIApp, port: socket.socket, tls: ssl.SSLContext | None, loop: asyncio.SelectorEventLoop
    ) -> None:
        config = uvicorn.Config(
            app,
            http=_HttpWithDeadline,
            ws="websockets-sansio",
            ws_max_size=MAX_REQUEST_BYTES,
            ws_per_message_deflate=False,
            lifespan="off",
            proxy_headers=False,
            access_log=False,
            log_config=None,
            log_level=logging.ERROR,  # it warns of every bad request, which would flood the log
        )
        config.load()
        config.ssl = tls
        super().__init__(config)
        self._loop = loop
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=(port,), name="console", daemon=True)
        self._thread.start()

    def close(self) -> None:
        with suppress(RuntimeError):  # closed already
            self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(_CLOSE_S)

    def _run(self, port: socket.socket) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self.serve([_LimitedListeningSocket(fileno=port.detach())]))

    async def main_loop(self) -> None:
        """Sleep until closed. uvicorn's own loop would wake ten times a second and take the GIL."""
        await self._closing.wait()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Wait for no peer: a page greys out when it loses its socket, so there is nothing to flush."""
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        if self.server_state.tasks:
            await asyncio.wait(self.server_state.tasks, timeout=_CLOSE_S / 2)
