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


class Sender(Protocol):
    def send(self, event: Event) -> None: ...


class Viewer:
    """A context. Send frames through `send`, so that it knows when each left."""

    def __init__(
        self, source: str | Receiver, on_result: Callable[[Received], None] = lambda received: None
    ) -> None:
        """`source` is a URL, or a receiver that is open already."""
        self._receiver = open_receiver(source) if isinstance(source, str) else closing(source)
        self._on_result = on_result
        self.latest: dict[tuple[str, str], Fields] = {}
        """By type, and target or name."""
        self.sent: Counter[str] = Counter()
        self._left: dict[tuple[str, int], float] = {}
        self._came: dict[str, dict[int, float]] = defaultdict(dict)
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

    def send(self, sender: Sender, event: Event) -> None:
        sender.send(event)
        if isinstance(event, Frame):
            self._left[event.device, _tick(event.time)] = time.perf_counter()
            self.sent[event.device] += 1

    def wait(self, condition: Callable[[], bool], timeout_s: float) -> bool:
        with self._changed:
            return self._changed.wait_for(condition, timeout_s)

    def account(self, device: str) -> Fields:
        """The service's own count of a device's frames."""
        devices = self.latest.get(("health", ""), {}).get("devices", {})
        account: Fields = devices.get(device, {"received": 0, "used": 0, "dropped": {}})
        return account

    def wait_for_accounts(self) -> bool:
        """Until the service has counted every frame sent."""
        return self.wait(lambda: all(self.account(d)["received"] >= n for d, n in self.sent.items()), 10)

    def latencies_ms(self, what: str, device: str) -> list[float]:
        """From each frame's last byte sent to its map of that name or, for `grade`, its last grade.

        Only grades from a full window count, since the others cost next to nothing.
        """
        with self._changed:
            came = self._came[what].items()
            return [
                1e3 * (at - self._left[device, tick]) for tick, at in came if (device, tick) in self._left
            ]

    def forget_times(self) -> None:
        with self._changed:
            for record in (self._left, self._came, self._seen):
                record.clear()

    def _read(self) -> None:
        with self._receiver as receiver:
            while not self._done.is_set():
                if received := receiver.receive(0.1):
                    self._on_result(received)
                    with self._changed:
                        self._note(received.fields, received.arrival)
                        self._changed.notify_all()

    def _note(self, fields: Fields, arrival: float) -> None:
        kind, name = fields["type"], fields.get("target") or fields.get("name", "")
        self.latest[kind, name] = fields
        graded = kind == "grade" and fields.get("progress") == 1 and fields.get("status") != "no_signal"
        worked = graded or (kind == "map" and not fields.get("blank"))
        if worked and (key := (name, _tick(fields["time"]))) not in self._seen:  # the state is repeated
            self._seen.add(key)
            self._came["grade" if kind == "grade" else name][key[1]] = arrival


def median_and_p99(values: list[float]) -> tuple[float, float]:
    median, p99 = np.percentile(values or [np.nan], [50, 99])
    return float(median), float(p99)


def _tick(time_s: float) -> int:
    """OpenIGTLink rounds times, so they are matched to the millisecond."""
    return round(time_s * 1e3)
