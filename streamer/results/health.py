"""The state of the service: its devices, links, streams and recorder."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from sonograde.streamer.results.base import Result, Status
from sonograde.streamer.results.readings import BolusStatus


@dataclass(frozen=True, kw_only=True)
class DeviceHealth:
    """The messages that have come under one device name."""

    received: int
    """The number received, which is always those used plus those dropped."""
    used: int
    """The number used."""
    dropped: Mapping[str, int]
    """The number dropped, by reason."""
    rate_hz: float
    """The recent rate of arrival."""


@dataclass(frozen=True, kw_only=True)
class LinkHealth:
    """The state of one link."""

    state: str
    """One of `listening`, `connected`, `frozen` and `down`."""
    peers: int
    """The number of connected peers."""
    detail: str | None = None
    """More about the state, in plain words."""


@dataclass(frozen=True, kw_only=True)
class StreamHealth:
    """The state of one stream, whatever the targets."""

    device: str
    """The device name that the stream reads."""
    status: Status
    """The status of the stream as a whole."""
    reason: str | None = None
    """Why the status is not `ok`, in plain words."""
    progress: float = 0.0
    """The share of the hold's window, or of the bolus's two minutes, that has passed."""
    bolus: BolusStatus | None = None
    """The contrast stream's newest bolus."""
    model: str | None = None
    """The identity of the model in use."""
    simulated: bool | None = None
    """True if that model was trained on the simulator."""
    tracked: bool | None = None
    """True if the stream has a `pose`. Otherwise the world is its image plane."""
    maps_made: int = 0
    """The number of map refreshes that were published."""
    maps_discarded: int = 0
    """The number of map refreshes that were computed and then discarded."""


@dataclass(frozen=True, kw_only=True)
class RecordingHealth:
    """The state of the recorder."""

    state: Literal["recording", "shedding", "stopped"]
    """`shedding` means that the disk is too slow for every frame, and `stopped` that it is full or
    failing."""
    reason: str | None = None
    """What is wrong with the disk, in plain words."""
    file: str | None = None
    """The file that is being written."""
    written_bytes: int = 0
    """The number of bytes written."""
    free_bytes: int | None = None
    """The free space on the disk."""
    shed: int = 0
    """The number of events that were not recorded."""


@dataclass(frozen=True, kw_only=True)
class Health(Result):
    """The state of the service, sent once a second."""

    type: ClassVar[str] = "health"
    repeats_on_replay: ClassVar[bool] = False

    time: float | None
    """The scanner's time, in seconds, of the newest frame used."""
    devices: Mapping[str, DeviceHealth]
    """An entry for each device name seen."""
    links: Mapping[str, LinkHealth]
    """An entry for each link."""
    streams: Mapping[str, StreamHealth]
    """An entry for each stream, such as `rf` and `dce`."""
    problems: tuple[str, ...]
    """Why the service is not well, in plain words. Empty when it is."""
    notices: tuple[str, ...] | None = None
    """What the room should know although all is well, such as that the case was resumed."""
    recording: RecordingHealth | None = None
    """The recorder's state, if the site records."""
    latency: Mapping[str, float] | None = None
    """`grade_median_ms`, `grade_p99_ms`, `map_median_ms` and `map_p99_ms` of the last 1,000 grades and RF
    maps, from a frame's arrival to the links."""
