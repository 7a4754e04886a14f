"""Sends results to the subscribers, and the current state to each new one."""

import socket
import threading
from collections.abc import Sequence
from contextlib import suppress

import zmq

from sonograde.adapters.zeromq.gate import Socket
from sonograde.adapters.zeromq.messages import parts_for_result
from sonograde.streamer.results import Map, Result
from sonograde.streamer.state import State

_SUBSCRIBER_QUEUE = 600
"""Messages that libzmq keeps for a slow subscriber. Half of it must hold the whole state of 50 targets."""
_BACKLOG = 4096
"""Results that may wait for our own thread. Beyond it, the current state takes their place."""
_FLUSH_MS = 250


class Publisher:
    def __init__(self, context: zmq.Context[Socket], state: State) -> None:
        self.socket = context.socket(zmq.XPUB)
        self.socket.xpub_verbose = True  # report every subscription, not only a topic's first
        self.socket.sndhwm = _SUBSCRIBER_QUEUE
        self.socket.maxmsgsize = 1024  # a subscriber sends only its handshake and topics
        self._state = state
        self._waiting: list[Result] = []
        self._finishing = False
        self._lock = threading.RLock()
        self._bell, self._ear = socket.socketpair()

    def publish(self, results: Sequence[Result]) -> None:
        with self._lock:
            asleep = not self._waiting
            self._waiting += results
            if len(self._waiting) > _BACKLOG:
                self._waiting = self._state.snapshot()
        if asleep and results:
            self._ring()

    def finish(self) -> None:
        """Makes `run` return once it has sent what is waiting."""
        self._finishing = True
        self._ring()

    def run(self) -> None:
        poller = zmq.Poller()
        poller.register(self.socket, zmq.POLLIN)
        poller.register(self._ear.fileno(), zmq.POLLIN)
        try:
            with suppress(zmq.ContextTerminated):
                while not self._finishing:
                    ready = dict(poller.poll())
                    if self._ear.fileno() in ready:
                        self._ear.recv(4096)
                    if self.socket in ready:
                        self._welcome()
                    self._send_waiting()
                self._send_waiting()
        finally:
            self.close()

    def close(self) -> None:
        self.socket.close(_FLUSH_MS)
        self._bell.close()
        self._ear.close()

    def _ring(self) -> None:
        with suppress(OSError):  # closed already
            self._bell.send(b"!")

    def _welcome(self) -> None:
        """A publisher cannot address one subscriber, so the others get the state again too."""
        requests: list[bytes] = []
        while len(requests) < _BACKLOG and self.socket.poll(0):
            requests.append(self.socket.recv())
        topics = tuple(request[1:] for request in requests if request.startswith(b"\1"))
        with self._lock:  # so that no newer result can get in before this state
            self._waiting += [
                each for each in self._state.snapshot() if each.type.encode().startswith(topics)
            ]

    def _send_waiting(self) -> None:
        with self._lock:
            results, self._waiting = self._waiting, []
        for result in sorted(results, key=lambda result: isinstance(result, Map)):  # grades go before maps
            *parts, last = parts_for_result(result)
            for part in parts:
                self.socket.send(part, zmq.SNDMORE)
            self.socket.send(last)
