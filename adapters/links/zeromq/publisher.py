"""Sends results to the subscribers, and the current state to each new one.

A subscriber whose queue is full misses results, and has the state again within a second of catching up.
"""

import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

import zmq

from sonograde.adapters.links.zeromq.access import Socket
from sonograde.adapters.links.zeromq.messages import Part, parts_for_result
from sonograde.adapters.links.zeromq.port import WATCH_S, Port
from sonograde.streamer.maps import Mapped
from sonograde.streamer.results import Result
from sonograde.streamer.state import State

_SUBSCRIBER_QUEUE = 600
"""Messages that libzmq keeps for a slow subscriber. Half of it must hold the whole state of 50 targets."""
_BACKLOG = 4096
"""Results that may wait for our own thread. Beyond it, only the newest of each key is kept."""
_FLUSH_MS = 250
"""How long the last results may take to leave when the socket closes."""
_SEND_TIMEOUT_MS = 100
"""How long a send waits for room before a subscriber counts as slow."""
_MORE, _MORE_NOW = zmq.SNDMORE, zmq.SNDMORE | zmq.DONTWAIT


class Publisher:
    """Owns the results socket. `run` is its thread, and `publish` is called on the engine's."""

    def __init__(self, context: zmq.Context[Socket], port: Port, state: State) -> None:
        self.socket = context.socket(zmq.XPUB)
        self.socket.xpub_verbose = True  # report every subscription, not only a topic's first
        self.socket.xpub_nodrop = True  # or a full queue would go unnoticed
        self.socket.sndhwm, self.socket.sndtimeo = _SUBSCRIBER_QUEUE, _SEND_TIMEOUT_MS
        self.socket.maxmsgsize = 1024  # a subscriber sends only its handshake and topics
        self._port, self._state = port, state
        self._waiting: list[Result] = []
        self._subscribed = self._finishing = False
        self._lock = threading.RLock()
        self._wake_sender, self._wake_receiver = socket.socketpair()

    def publish(self, results: Sequence[Result]) -> None:
        """Queue results for this publisher's thread, without waiting."""
        with self._lock:
            if not self._subscribed:  # the first subscriber is sent the state, so nothing is missed
                return
            asleep = not self._waiting
            self._waiting += results
            if len(self._waiting) > _BACKLOG:
                self._port.drop(
                    "overload", "results came faster than they could be sent, so old ones were left out"
                )
                self._waiting = [*{each.key: each for each in self._waiting}.values()][-_BACKLOG:]
        if asleep and results:
            self._wake()

    def finish(self) -> None:
        """Make `run` return once it has sent what is waiting."""
        self._finishing = True
        self._wake()

    def run(self) -> None:
        poller = zmq.Poller()
        poller.register(self.socket, zmq.POLLIN)
        poller.register(self._wake_receiver.fileno(), zmq.POLLIN)
        try:
            with suppress(zmq.ContextTerminated):
                watched_at = 0.0
                while not self._finishing:
                    ready = dict(poller.poll(round(1000 * WATCH_S)))
                    if self._wake_receiver.fileno() in ready:
                        self._wake_receiver.recv(4096)
                    if self.socket in ready:
                        self._take_subscriptions()
                    self._send_waiting()
                    if time.perf_counter() - watched_at >= WATCH_S:
                        watched_at = time.perf_counter()
                        self._port.cut_endless(messages_wait=lambda: False)
                self._send_waiting()
        finally:
            self.close()

    def close(self) -> None:
        self.socket.close(_FLUSH_MS)
        self._wake_sender.close()
        self._wake_receiver.close()

    def _wake(self) -> None:
        with suppress(OSError):  # closed already
            self._wake_sender.send(b"!")

    def _take_subscriptions(self) -> None:
        """Queue the state for new subscribers. ZeroMQ cannot address one, so the others get it again too."""
        requests: list[bytes] = []
        while len(requests) < _BACKLOG and self.socket.poll(0):
            requests.append(self.socket.recv())
        topics = tuple(request[1:] for request in requests if request.startswith(b"\1"))
        with self._lock:  # so that no newer result can get in before this state
            self._subscribed = True
            self._waiting += [
                each for each in self._state.snapshot() if each.type.encode().startswith(topics)
            ]

    def _send_waiting(self) -> None:
        with self._lock:
            results, self._waiting = self._waiting, []
        results.sort(key=lambda result: isinstance(result, Mapped))  # grades go before maps
        # Sent in one burst, they wake libzmq's thread and each subscriber only once.
        for message in [*map(parts_for_result, results)]:
            self._send(message)

    def _send(self, message: list[Part]) -> None:
        topic, *parts, last = message
        # A full queue may only mean that libzmq's own thread has not had a core yet.
        if not self._begin(topic, _MORE_NOW) and (self._port.is_backed_up() or not self._begin(topic, _MORE)):
            self.socket.xpub_nodrop = False  # that subscriber is passed over until its queue is half empty
            self.socket.send(topic, _MORE)
            self.socket.xpub_nodrop = True
            self._port.drop(
                "slow_subscriber", f"a subscriber is {_SUBSCRIBER_QUEUE} results behind, and misses some"
            )
        for part in parts:
            self.socket.send(part, _MORE)
        self.socket.send(last)

    def _begin(self, topic: Part, flags: int) -> bool:
        """Send a message's first part, or return False if a subscriber's queue is full."""
        try:
            self.socket.send(topic, flags)
        except zmq.Again:
            return False
        return True
