"""Counts what each device sends during a survey of a link."""

from collections import Counter
from dataclasses import dataclass, replace

from sonograde.models.arrays import Array
from sonograde.streamer.events import Drop, Event, Frame, Pose
from sonograde.streamer.limits import MAX_DEVICES


@dataclass(frozen=True)
class SurveyedDevice:
    """What one device sent during a survey, as one row of its table."""

    name: str
    type: str
    count: int
    rate_hz: float | None = None
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    samples: str | None = None
    orientation: str | None = None
    spacing_mm: tuple[float, float] | None = None
    valid: bool | None = None
    """Whether the newest pose was valid. None for a device that sends no poses."""


class DeviceTally:
    """Counts messages by device. A device that changes its frame size gets a row for each size."""

    def __init__(self) -> None:
        self.faults: Counter[str] = Counter()
        self._devices: dict[tuple[object, ...], SurveyedDevice] = {}
        self._began: dict[tuple[object, ...], tuple[float, float]] = {}

    def devices(self) -> tuple[SurveyedDevice, ...]:
        return tuple(self._devices.values())

    def take(self, event: Event, kind: str, device: str = "") -> None:
        """Count an event. `device` names one that has no device of its own."""
        if isinstance(event, Drop):
            fault = f"{event.device} ({event.reason}): {event.detail}"
            self.faults[fault if fault in self.faults or len(self.faults) < MAX_DEVICES else "others"] += 1
        elif isinstance(event, Frame):
            seen = replace(
                _seen(event.device, kind, event.pixels),
                samples=event.samples,
                orientation=event.orientation,
                spacing_mm=event.spacing_mm,
            )
            self._add(seen, event.arrival, event.time)
        elif isinstance(event, Pose):
            self._add(SurveyedDevice(event.device, kind, 1, valid=event.valid), event.arrival, event.time)
        else:
            self.count(device, kind, event.arrival)

    def count(
        self, name: str, kind: str, arrival: float, time: float = 0, pixels: Array | None = None
    ) -> None:
        self._add(_seen(name, kind, pixels), arrival, time)

    def add_counted(self, device: SurveyedDevice) -> None:
        """Take a row that has been counted elsewhere."""
        self._devices[_key(device)] = device

    def _add(self, seen: SurveyedDevice, arrival: float, time: float) -> None:
        key = _key(seen)
        if key not in self._devices and len(self._devices) >= 4 * MAX_DEVICES:
            return
        first_arrival, first_time = self._began.setdefault(key, (arrival, time))
        earlier = self._devices[key].count if key in self._devices else 0
        # The sender's own clock gives the truer rate, where it has one.
        span_s = time - first_time if time > first_time else arrival - first_arrival
        rate_hz = round(earlier / span_s, 2) if span_s > 0 else None
        self._devices[key] = replace(seen, count=earlier + 1, rate_hz=rate_hz)


def _seen(name: str, kind: str, pixels: Array | None) -> SurveyedDevice:
    return (
        SurveyedDevice(name, kind, 1)
        if pixels is None
        else SurveyedDevice(name, kind, 1, None, pixels.shape, pixels.dtype.name)
    )


def _key(device: SurveyedDevice) -> tuple[object, ...]:
    return device.name, device.type, device.shape, device.dtype
