"""Runs the `[zmq]` link: a PULL socket for events and a publisher for results."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import zmq

from sonograde.adapters.links.wire import tag_with_connection
from sonograde.adapters.links.zeromq.access import AccessControl, Socket
from sonograde.adapters.links.zeromq.messages import event_from
from sonograde.adapters.links.zeromq.port import WATCH_S, Port
from sonograde.adapters.links.zeromq.publisher import Publisher
from sonograde.adapters.links.zeromq.settings import ZmqSettings
from sonograde.adapters.links.zeromq.zmtp import MAX_MULTIPART_BYTES, ZmtpPullPort
from sonograde.models.errors import InputError
from sonograde.streamer.events import Event
from sonograde.streamer.limits import MAX_FRAME_BYTES
from sonograde.streamer.results import Result
from sonograde.streamer.state import State

log = logging.getLogger(__name__)

MAX_PART_BYTES = MAX_FRAME_BYTES + 33
"""The largest frame with CURVE's envelope. libzmq cuts off a sender that declares more."""

_SENDER_QUEUE = 4
"""How many messages libzmq holds from each sender, before that sender has to wait."""
_MAX_SUBSCRIPTIONS_BYTES = 1 << 20
"""All that a subscriber may send, besides heartbeats."""


def pull_socket(context: zmq.Context[Socket]) -> Socket:
    socket = context.socket(zmq.PULL)
    socket.rcvhwm, socket.maxmsgsize = _SENDER_QUEUE, MAX_PART_BYTES
    return socket


def receive_event(socket: Socket, link: str) -> tuple[Event, int]:
    """Return the next event and its connection's handle. A frame's pixels view libzmq's buffer."""
    parts = [socket.recv(copy=False)]
    while parts[-1].more and len(parts) < 3:  # a third part already makes it invalid
        parts.append(socket.recv(copy=False))
    while socket.get(zmq.RCVMORE):
        socket.recv()
    event = event_from([part.buffer for part in parts], time.perf_counter(), link)
    return event, int(parts[0].get(zmq.SRCFD))


class ZmqLink:
    """Opens the ports that the settings name. libzmq reads frames with CURVE, and `zmtp.py` without."""

    def __init__(self, settings: ZmqSettings, submit: Callable[[Event], None], state: State) -> None:
        self._submit = submit
        self._context: zmq.Context[Socket] = zmq.Context()
        self._context.linger = 0
        self._publisher: Publisher | None = None
        self._zmtp: ZmtpPullPort | None = None
        frames: tuple[Socket, Port] | None = None
        try:
            access = AccessControl(self._context, settings)
            if settings.frames and settings.secret_key:
                port = Port(settings.frames, f"{MAX_FRAME_BYTES >> 20} MiB", MAX_MULTIPART_BYTES, submit)
                frames = pull_socket(self._context), port
                access.open(*frames)
            elif settings.frames:
                self._zmtp = ZmtpPullPort(settings.frames, submit)
            if settings.results:
                port = Port(settings.results, "1 KiB", _MAX_SUBSCRIPTIONS_BYTES, submit)
                self._publisher = Publisher(self._context, port, state)
                access.open(self._publisher.socket, port)
        except InputError:
            if self._publisher:
                self._publisher.close()
            if self._zmtp:
                self._zmtp.close()
            self._context.destroy()
            raise
        _start("zmq access", access.watch)
        if frames:
            _start("zmq frames", self._receive, *frames)
        if self._zmtp:
            _start("zmq senders", self._zmtp.accept_senders)
        self._publishing = _start("zmq results", self._publisher.run) if self._publisher else None

    def publish(self, results: Sequence[Result]) -> None:
        if self._publisher:
            self._publisher.publish(results)

    def close(self) -> None:
        if self._zmtp:
            self._zmtp.close()
        if self._publisher and self._publishing:
            self._publisher.finish()
            self._publishing.join(0.2)
        self._context.term()  # each thread is woken, and closes its own sockets

    def _receive(self, socket: Socket, port: Port) -> None:
        with socket, suppress(zmq.ContextTerminated):
            socket.rcvtimeo = round(1000 * WATCH_S)
            while True:
                due = time.perf_counter() + WATCH_S
                while self._take(socket, port) and time.perf_counter() < due:
                    pass
                port.cut_endless(messages_wait=lambda: socket.poll(0))

    def _take(self, socket: Socket, port: Port) -> bool:
        """Submit the next message's event, and return whether a message came in time."""
        try:
            event, handle = receive_event(socket, port.name)
            port.message_ended(handle)
            self._submit(tag_with_connection(event, handle))
        except zmq.Again:
            return False
        except zmq.ContextTerminated:
            raise
        except Exception:  # this one thread serves every sender
            log.exception("A message on %s could not be read", port.name)
            port.drop("internal_error")
        return True


def _start(name: str, work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, name=name, daemon=True)
    thread.start()
    return thread
