"""Binds the link's sockets, decides who may connect to them, and reports who has."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import zmq
from zmq.utils import z85
from zmq.utils.monitor import parse_monitor_message

from sonograde.adapters.listening import cannot_listen
from sonograde.adapters.zeromq.curve import read_client_keys, read_pair
from sonograde.adapters.zeromq.settings import ZmqSettings
from sonograde.streamer.events import Drop, Event, LinkChange
from sonograde.streamer.limits import MAX_CLIENTS

Socket = zmq.Socket[bytes]

_ZAP = "inproc://zeromq.zap.01"
"""Where libzmq asks about each new client (ZeroMQ RFC 27)."""
_ADMIT, _TRY_LATER, _REFUSE = b"200", b"300", b"400"
_COMINGS_AND_GOINGS = zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED


def link_name(endpoint: str) -> str:
    return endpoint.replace("tcp://", "zmq://")


def bind(socket: Socket, endpoint: str) -> None:
    socket.ipv6 = "[" in endpoint
    try:
        socket.bind(endpoint)
    except zmq.ZMQError as error:
        raise cannot_listen("ZeroMQ", endpoint, zmq.strerror(error.errno or 0)) from error


@dataclass
class _Port:
    name: str
    monitor: Socket
    on_leaving: str
    peers: int = 0


class Gate:
    def __init__(
        self, context: zmq.Context[Socket], settings: ZmqSettings, submit: Callable[[Event], None]
    ) -> None:
        self._submit = submit
        self._pair = read_pair(settings.secret_key) if settings.secret_key else None
        self._client_keys = read_client_keys(settings.client_keys) if settings.client_keys else None
        self._ports: list[_Port] = []
        self._questions = context.socket(zmq.REP)
        self._questions.bind(_ZAP)

    def open(self, socket: Socket, endpoint: str, on_leaving: str = "") -> None:
        """`on_leaving` is the link's detail after a peer has gone."""
        socket.zap_domain = b"%d" % len(self._ports)
        socket.handshake_ivl = 5000
        socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 3, 1
        watched = _COMINGS_AND_GOINGS | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
        if self._pair:
            socket.curve_publickey, socket.curve_secretkey = self._pair
            socket.curve_server = True
            watched |= zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL  # a peer without CURVE may hang up first
        self._ports.append(_Port(link_name(endpoint), socket.get_monitor_socket(watched), on_leaving))
        bind(socket, endpoint)
        self._report(self._ports[-1])

    def watch(self) -> None:
        """Runs until the context is terminated."""
        sockets = [self._questions, *(port.monitor for port in self._ports)]
        poller = zmq.Poller()
        for socket in sockets:
            poller.register(socket, zmq.POLLIN)
        try:
            with suppress(zmq.ContextTerminated):
                while True:
                    ready = dict(poller.poll())
                    for port in self._ports:
                        while port.monitor.poll(0):
                            self._note(port, parse_monitor_message(port.monitor.recv_multipart())["event"])
                    if self._questions in ready:
                        self._answer(self._questions.recv_multipart())
        finally:
            for socket in sockets:
                socket.close(0)

    def _note(self, port: _Port, event: int) -> None:
        if not event & _COMINGS_AND_GOINGS:
            needs = "CURVE with this service's public key" if self._pair else "no CURVE"
            self._drop(
                port, "not_allowed", f"a handshake failed; a peer must be PUSH or SUB, and use {needs}"
            )
        else:
            port.peers += 1 if event == zmq.EVENT_ACCEPTED else -1
            self._report(port, "" if event == zmq.EVENT_ACCEPTED else port.on_leaving)

    def _answer(self, question: list[bytes]) -> None:
        version, request, domain, address, _, _, *credentials = question
        port, host, verdict = self._ports[int(domain)], address.decode(errors="replace"), _ADMIT
        if self._client_keys is not None and z85.encode(b"".join(credentials)) not in self._client_keys:
            verdict = _REFUSE
            self._drop(port, "not_allowed", f"{host} was refused: its key is not in `client_keys`")
        elif port.peers > MAX_CLIENTS:
            verdict = _TRY_LATER
            self._drop(port, "too_many_clients", f"{host} was refused: the limit is {MAX_CLIENTS} clients")
        self._questions.send_multipart([version, request, verdict, b"", b"", b""])

    def _drop(self, port: _Port, reason: str, detail: str) -> None:
        self._submit(Drop(arrival=time.perf_counter(), device=port.name, reason=reason, detail=detail))

    def _report(self, port: _Port, detail: str = "") -> None:
        self._submit(
            LinkChange(
                arrival=time.perf_counter(),
                link=port.name,
                state="connected" if port.peers else "listening",
                peers=port.peers,
                detail=detail,
            )
        )
