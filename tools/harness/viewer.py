"""Stands in for the navigation system: reads a service's results, and times them against their frames."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import closing
from typing import Any, Protocol, Self

import numpy as np

from sonograde.adapters.links.client import open_receiver
from sonograde.adapters.links.wire import Received, Receiver
from sonograde.streamer.events import Event, Frame

Fields = dict[str, Any]


class EventSender(Protocol):
    def send(self, event: Event) -> None: ...


class Viewer:
    """A context manager that receives results on a thread. Send frames through `send` to time them."""

    def __init__(
        self, source: str | Receiver, on_result: Callable[[Received], None] = lambda received: None
    ) -> None:
        """`source` is a URL, or a receiver that is open already."""
        self._receiver = open_receiver(source) if isinstance(source, str) else closing(source)
        self._on_result = on_result
        self.latest: dict[tuple[str, str], Fields] = {}
        """The newest result of each type, for each target or map name."""
        self.sent: Counter[str] = Counter()
        self._sent_at: dict[tuple[str, int], float] = {}
        self._received_at: dict[str, dict[int, float]] = defaultdict(dict)
        self._seen: set[tuple[str, int]] = set()
        self._changed = threading.Condition()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._read, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        self.wait(lambda: bool(self.latest), 10)
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def send(self, sender: EventSender, event: Event) -> None:
        sender.send(event)
        if isinstance(event, Frame):
            self._sent_at[event.device, _milliseconds(event.time)] = time.perf_counter()
            self.sent[event.device] += 1

    def wait(self, condition: Callable[[], bool], timeout_s: float) -> bool:
        with self._changed:
            return self._changed.wait_for(condition, timeout_s)

    def account(self, device: str) -> Fields:
        """Return the service's own counts of a device's received, used and dropped frames."""
        devices = self.latest.get(("health", ""), {}).get("devices", {})
        account: Fields = devices.get(device, {"received": 0, "used": 0, "dropped": {}})
        return account

    def wait_for_accounts(self) -> bool:
        """Wait up to 10 s until the service has counted every frame that was sent."""
        return self.wait(lambda: all(self.account(d)["received"] >= n for d, n in self.sent.items()), 10)

    def latencies_ms(self, what: str, device: str) -> list[float]:
        """Return the time from sending each frame to receiving its map named `what`, or its `grade`.

        Only grades from a full window count, since the others cost next to nothing.
        """
        with self._changed:
            received = self._received_at[what].items()
            return [
                1e3 * (at - self._sent_at[device, frame_ms])
                for frame_ms, at in received
                if (device, frame_ms) in self._sent_at
            ]

    def forget_times(self) -> None:
        with self._changed:
            for record in (self._sent_at, self._received_at, self._seen):
                record.clear()

    def _read(self) -> None:
        with self._receiver as receiver:
            while not self._done.is_set():
                if received := receiver.receive(0.1):
                    self._on_result(received)
                    with self._changed:
                        self._record(received.fields, received.arrival)
                        self._changed.notify_all()

    def _record(self, fields: Fields, arrival: float) -> None:
        kind, name = fields["type"], fields.get("target") or fields.get("name") or fields.get("source", "")
        self.latest[kind, name] = fields
        graded = kind == "grade" and fields.get("progress") == 1 and fields.get("status") != "no_signal"
        worked = graded or (kind == "map" and not fields.get("blank"))
        if (
            worked and (key := (name, _milliseconds(fields["time"]))) not in self._seen
        ):  # the state is repeated
            self._seen.add(key)
            self._received_at["grade" if kind == "grade" else name][key[1]] = arrival


def median_and_p99(values: list[float]) -> tuple[float, float]:
    median, p99 = np.percentile(values or [np.nan], [50, 99])
    return float(median), float(p99)


def _milliseconds(time_s: float) -> int:
    """Round a frame's time, so that it still matches after OpenIGTLink has rounded it."""
    return round(time_s * 1e3)
