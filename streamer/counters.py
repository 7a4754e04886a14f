"""Counts every message. For each device, received = used + dropped, by reason."""

from collections import Counter
from dataclasses import dataclass, field

from sonograde.streamer.limits import MAX_DEVICES, MAX_NAME_CHARS
from sonograde.streamer.results import DeviceHealth

OTHERS = "(others)"
"""The name under which all devices beyond MAX_DEVICES are counted together."""


@dataclass
class _DeviceCounts:
    used: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    reported: int = 0
    """How many had been received at the last report."""
    index: int | None = None
    """The sender's number for its newest frame."""
    explained: int = 0
    """Messages already counted as dropped since the last index. A gap in the indices is reduced by this."""


class FrameCounters:
    """The counts of all devices. Those that the site has `configured` always get a row of their own."""

    def __init__(self, configured: set[str]) -> None:
        self._configured = configured
        self._devices: dict[str, _DeviceCounts] = {}

    def count(self, device: str, dropped: str | None = None) -> None:
        """Count one message as used or, given a reason, as dropped."""
        counts = self._counts_of(device)
        if dropped:
            counts.dropped[dropped] += 1
        else:
            counts.used += 1

    def never_arrived(self, device: str, reason: str, count: int) -> None:
        """Count messages that were dropped before they reached the engine."""
        counts = self._counts_of(device)
        counts.dropped[reason] += count
        counts.explained += count

    def follow_index(self, device: str, index: int) -> None:
        """Count the frames that the sender numbered and we never saw."""
        counts = self._counts_of(device)
        if counts.index is not None and (lost := index - counts.index - 1 - counts.explained) > 0:
            counts.dropped["lost"] += min(lost, 1 << 31)
        counts.index, counts.explained = index, 0

    def report(self, elapsed_s: float) -> dict[str, DeviceHealth]:
        """Return the counts by device. Rates are over `elapsed_s`, the time since the last report."""
        devices = {}
        for name, counts in self._devices.items():
            received = counts.used + counts.dropped.total()
            rate_hz = (received - counts.reported) / elapsed_s if elapsed_s > 0 else 0.0
            counts.reported = received
            devices[name] = DeviceHealth(
                received=received, used=counts.used, dropped=dict(counts.dropped), rate_hz=round(rate_hz, 1)
            )
        return devices

    def _counts_of(self, device: str) -> _DeviceCounts:
        name = device[:MAX_NAME_CHARS]
        if name not in self._devices:
            if len(self._devices) >= MAX_DEVICES and name not in self._configured:
                name = OTHERS
            self._devices.setdefault(name, _DeviceCounts())
        return self._devices[name]
