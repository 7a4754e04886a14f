"""The `[zmq]` section at work: a PULL socket for events and a publisher for results."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

import zmq

from sonograde.adapters.zeromq.gate import Gate, Socket, link_name
from sonograde.adapters.zeromq.messages import event_from
from sonograde.adapters.zeromq.publisher import Publisher
from sonograde.adapters.zeromq.settings import ZmqSettings
from sonograde.models.errors import InputError
from sonograde.streamer.events import Drop, Event
from sonograde.streamer.limits import MAX_FRAME_BYTES
from sonograde.streamer.results import Result
from sonograde.streamer.state import State

log = logging.getLogger(__name__)

MAX_PART_BYTES = 2 * MAX_FRAME_BYTES
"""libzmq cuts off a sender that declares more, without saying why. The margin over our own limit lets
an oversize frame through to be counted."""

_SENDER_QUEUE = 16
"""Messages that libzmq holds for us from each sender, which then waits."""
_ON_LEAVING = f"a sender left, or was cut off for a part over {MAX_PART_BYTES >> 20} MiB"


def pull_socket(context: zmq.Context[Socket]) -> Socket:
    socket = context.socket(zmq.PULL)
    socket.rcvhwm, socket.maxmsgsize = _SENDER_QUEUE, MAX_PART_BYTES
    return socket


def receive_event(socket: Socket, link: str) -> Event:
    """A frame's pixels are a view of libzmq's buffer."""
    parts = [socket.recv(copy=False)]
    while parts[-1].more:
        parts.append(socket.recv(copy=False))
    return event_from([part.buffer for part in parts], time.perf_counter(), link)


class ZmqLink:
    def __init__(self, settings: ZmqSettings, submit: Callable[[Event], None], state: State) -> None:
        self._submit = submit
        self._context: zmq.Context[Socket] = zmq.Context()
        self._context.linger = 0
        self._publisher = Publisher(self._context, state) if settings.results else None
        try:
            gate = Gate(self._context, settings, submit)
            if settings.frames:
                frames = pull_socket(self._context)
                gate.open(frames, settings.frames, _ON_LEAVING)
            if self._publisher and settings.results:
                gate.open(self._publisher.socket, settings.results)
        except InputError:
            if self._publisher:
                self._publisher.close()
            self._context.destroy()
            raise
        _start("zmq gate", gate.watch)
        if settings.frames:
            _start("zmq frames", self._receive, frames, link_name(settings.frames))
        self._publishing = _start("zmq results", self._publisher.run) if self._publisher else None

    def publish(self, results: Sequence[Result]) -> None:
        if self._publisher:
            self._publisher.publish(results)

    def close(self) -> None:
        if self._publisher and self._publishing:
            self._publisher.finish()
            self._publishing.join(0.2)
        self._context.term()  # each thread is woken, and closes its own sockets

    def _receive(self, socket: Socket, link: str) -> None:
        with socket:
            while True:
                try:
                    self._submit(receive_event(socket, link))
                except zmq.ContextTerminated:
                    return
                except Exception:  # this one thread serves every sender
                    log.exception("A message on %s could not be read", link)
                    self._submit(Drop(arrival=time.perf_counter(), device=link, reason="internal_error"))


def _start(name: str, work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, name=name, daemon=True)
    thread.start()
    return thread
