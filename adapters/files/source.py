"""Turns any readable file into events for the engine. Every command opens a user's scans through here."""

import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from sonograde.adapters.files import formats
from sonograde.adapters.files.clip import BadFrame, Clip, TrackedTransform
from sonograde.adapters.files.poses import find_transform
from sonograde.adapters.files.settings import choose_stream, site_for, stated_orientation, stated_samples
from sonograde.adapters.files.timing import arrivals, frame_times
from sonograde.adapters.site import Site
from sonograde.models.arrays import Array, Floats
from sonograde.models.errors import InputError
from sonograde.models.folder import Kind, ModelFolder
from sonograde.streamer.events import Drop, Event, Frame, Pose
from sonograde.streamer.settings import RfSettings, StreamSettings

LINK = "file"
_READ_AHEAD_BYTES = 2 << 20


@dataclass(frozen=True, kw_only=True)
class FileSource:
    """An opened file: the settings to analyse it with, and its events."""

    site: Site
    """The site's settings, with what the file states filled in and only the streams that the file feeds."""
    events: Callable[[], Iterator[Event]]
    """Each call reads the file from its start, frame by frame. The caller adds the `End` event."""
    frame_count: int
    recorded: bool = False
    recorded_on: str | None = None
    """The `scanner` that a recording names."""
    models: Mapping[str, ModelFolder] = field(default_factory=dict)
    """The models stored in a recording, when it is replayed with its own site."""


def open_source(
    path: Path, site: Site | None = None, stream: Kind | None = None, *, calibrated: bool = True
) -> FileSource:
    """Open a scanner's file or a recording. `stream` says what it holds, where the file does not.

    Use `calibrated=False` to pass frames on, as `replay` does. Their scale and layout may then be unknown.
    """
    if formats.format_of(path) == formats.RECORDING:
        return _open_recording(path, site, stream)

    clip = formats.read_clip(path)
    first = first_frame(path, clip)
    kind = choose_stream(path, clip, first, site, stream)
    fitted = site_for(path, clip, first, site, kind, calibrated)
    section = getattr(fitted, kind)
    # [rf] has a default rate, but a default says nothing about this file.
    rate_hz = section.frame_rate_hz if "frame_rate_hz" in section.model_fields_set else None
    times = frame_times(path, clip, kind, rate_hz)
    return FileSource(site=fitted, events=lambda: _events(clip, section, times), frame_count=clip.frame_count)


def _open_recording(path: Path, site: Site | None, stream: Kind | None) -> FileSource:
    from sonograde.adapters.files.recorded import fit_site, recorded_events
    from sonograde.adapters.recording.reader import Recording

    recording = Recording(path)
    fitted, renamed = fit_site(recording, site, stream)
    return FileSource(
        site=fitted,
        events=lambda: recorded_events(recording, renamed, own_models=site is None),
        frame_count=recording.frame_count,
        recorded=True,
        recorded_on=recording.site.scanner,
        models=recording.folders if site is None else {},
    )


def first_frame(path: Path, clip: Clip) -> Array:
    """The first frame that can be decoded."""
    with closing(clip.frames()) as frames:
        for frame in frames:
            if not isinstance(frame, BadFrame):
                return _engine_layout(frame)
            problem = frame.detail
    raise InputError(f"{path} has no usable frame: {problem}.")


def _events(clip: Clip, section: StreamSettings, times: Floats) -> Iterator[Event]:
    """Each frame's poses, followed by the frame itself or by the `Drop` that says why it is unusable."""
    is_rf = isinstance(section, RfSettings) and section.samples != "bmode"
    samples, orientation = (stated_samples(clip), stated_orientation(clip)) if is_rf else (None, None)
    transposed = is_rf and clip.lines_may_be_columns and clip.shape[0] > clip.shape[1]
    timed = zip(_read_ahead(clip), times.tolist(), arrivals(times).tolist(), strict=True)
    for number, (frame, time, arrival) in enumerate(timed):
        if not math.isfinite(time):
            yield Drop(
                arrival=arrival, device=section.device, reason="no_timestamp", detail="a frame has no time"
            )
            continue
        transforms = dict(clip.transforms[number]) if clip.transforms else {}
        if section.pose:
            transforms[section.pose] = find_transform(section.pose, transforms) or TrackedTransform(
                np.eye(4), False
            )
        for name, pose in transforms.items():
            yield Pose(
                arrival=arrival, device=name, time=time, matrix=pose.matrix, valid=pose.valid, link=LINK
            )
        if isinstance(frame, BadFrame):
            yield Drop(arrival=arrival, device=section.device, reason=frame.reason, detail=frame.detail)
            continue
        yield Frame(
            arrival=arrival,
            device=section.device,
            time=time,
            pixels=_engine_layout(frame.T if transposed else frame),
            link=LINK,
            samples=samples,
            orientation=orientation,
        )


def _read_ahead(clip: Clip) -> Iterator[Array | BadFrame]:
    """Decode the next few frames in a thread while these are analysed. Decoding releases the GIL."""
    batch = max(_READ_AHEAD_BYTES // (math.prod(clip.shape) * clip.dtype.itemsize), 1)
    with closing(clip.frames()) as frames, ThreadPoolExecutor(1, "read-ahead") as pool:
        coming = pool.submit(lambda: list(islice(frames, batch)))
        while ready := coming.result():
            coming = pool.submit(lambda: list(islice(frames, batch)))
            yield from ready


def _engine_layout(frame: Array) -> Array:
    """A frame in C order and native byte order, with no alpha or lone channel, and with I/Q interleaved."""
    if frame.ndim == 3:
        frame = frame[..., 0] if frame.shape[2] == 1 else frame[..., :3]
    if frame.dtype.kind == "c":
        with np.errstate(over="ignore", invalid="ignore"):
            return np.ascontiguousarray(frame, np.complex64).view(np.float32)
    return np.require(frame, frame.dtype.newbyteorder("="), ["C", "A"])
