"""Binds the ZeroMQ link's sockets, decides who may connect, and tells each `Port` of its connections."""

from contextlib import suppress

import zmq
from zmq.utils import z85
from zmq.utils.monitor import parse_monitor_message

from sonograde.adapters.links.tcp import cannot_listen
from sonograde.adapters.links.zeromq.curve import read_client_keys, read_pair
from sonograde.adapters.links.zeromq.port import Port
from sonograde.adapters.links.zeromq.settings import ZmqSettings
from sonograde.streamer.limits import MAX_CLIENTS

Socket = zmq.Socket[bytes]

_ZAP = "inproc://zeromq.zap.01"
"""The address at which libzmq asks about each new client (ZeroMQ RFC 27)."""
_ADMIT, _TRY_LATER, _REFUSE = b"200", b"300", b"400"
_WATCHED = (
    zmq.EVENT_ACCEPTED
    | zmq.EVENT_HANDSHAKE_SUCCEEDED
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_DISCONNECTED
)


def bind(socket: Socket, endpoint: str) -> None:
    socket.ipv6 = "[" in endpoint
    try:
        socket.bind(endpoint)
    except zmq.ZMQError as error:
        raise cannot_listen("ZeroMQ", endpoint, zmq.strerror(error.errno or 0)) from error


class AccessControl:
    """Answers libzmq's authentication requests and follows its socket monitors, on one thread."""

    def __init__(self, context: zmq.Context[Socket], settings: ZmqSettings) -> None:
        self._key_pair = read_pair(settings.secret_key) if settings.secret_key else None
        """The service's public and secret keys for CURVE, ZeroMQ's encryption, if the site uses it."""
        self._client_keys = read_client_keys(settings.client_keys) if settings.client_keys else None
        self._ports: list[tuple[Port, Socket]] = []
        """Each port with its monitor socket."""
        self._zap_requests = context.socket(zmq.REP)
        self._zap_requests.bind(_ZAP)

    def open(self, socket: Socket, port: Port) -> None:
        """Configure a socket, monitor it, and bind it to the port's endpoint."""
        socket.zap_domain = b"%d" % len(self._ports)  # `_authenticate` finds the port by this index
        socket.handshake_ivl = 5000
        socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 3, 1
        watched = _WATCHED
        if self._key_pair:
            socket.curve_publickey, socket.curve_secretkey = self._key_pair
            socket.curve_server = True
            watched |= zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL  # a peer without CURVE may hang up first
        self._ports.append((port, socket.get_monitor_socket(watched)))
        bind(socket, port.endpoint)
        port.report()

    def watch(self) -> None:
        """Serve requests and monitors until the context is terminated."""
        poller = zmq.Poller()
        for socket in (self._zap_requests, *(monitor for _, monitor in self._ports)):
            poller.register(socket, zmq.POLLIN)
        try:
            with suppress(zmq.ContextTerminated):
                while True:
                    ready = dict(poller.poll())
                    for port, monitor in self._ports:
                        while monitor.poll(0):
                            self._on_monitor_event(port, monitor.recv_multipart())
                    if self._zap_requests in ready:
                        self._authenticate(self._zap_requests.recv_multipart())
        finally:
            self._zap_requests.close(0)
            for port, monitor in self._ports:
                monitor.close(0)
                port.close()

    def _on_monitor_event(self, port: Port, message: list[bytes]) -> None:
        event = parse_monitor_message(message)
        match event["event"]:
            case zmq.EVENT_ACCEPTED:
                port.accepted(event["value"])
            case zmq.EVENT_HANDSHAKE_SUCCEEDED:
                port.handshake_succeeded()
            case zmq.EVENT_DISCONNECTED:
                port.disconnected(event["value"])
            case _:
                needs = "CURVE with this service's public key" if self._key_pair else "no CURVE"
                port.drop("not_allowed", f"a handshake failed; a peer must be PUSH or SUB, and use {needs}")

    def _authenticate(self, zap_request: list[bytes]) -> None:
        """Admit or refuse one new client. `port.peers` already counts it."""
        version, request, domain, address, _, _, *credentials = zap_request
        port, host, verdict = self._ports[int(domain)][0], address.decode(errors="replace"), _ADMIT
        if self._client_keys is not None and z85.encode(b"".join(credentials)) not in self._client_keys:
            verdict = _REFUSE
            port.drop("not_allowed", f"{host} was refused: its key is not in `client_keys`")
        elif port.peers > MAX_CLIENTS:
            verdict = _TRY_LATER
            port.drop("too_many_clients", f"{host} was refused: the limit is {MAX_CLIENTS} clients")
        self._zap_requests.send_multipart([version, request, verdict, b"", b"", b""])
