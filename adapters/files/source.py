"""Turns any readable file into events for the engine. Every command opens a user's scans through here."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import get_args

import numpy as np

from sonograde.adapters.files import formats, parts
from sonograde.adapters.files.clip import BadFrame, Clip, Frames, TrackedTransform
from sonograde.adapters.files.levels import as_grey_levels
from sonograde.adapters.files.poses import find_transform
from sonograde.adapters.files.rf_layout import lines_are_columns, stated_orientation, stated_samples
from sonograde.adapters.files.settings import choose_stream, site_for
from sonograde.adapters.files.timing import arrivals, frame_times
from sonograde.adapters.site import Site
from sonograde.models.arrays import Array, Floats
from sonograde.models.errors import InputError
from sonograde.models.folder import Kind, ModelFolder
from sonograde.streamer.events import FILE_LINK, Drop, Event, Frame, Pose
from sonograde.streamer.settings import RfSettings, StreamSettings

log = logging.getLogger(__name__)

_READ_AHEAD_BYTES = 3 << 20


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
    paths: Path | Sequence[Path],
    site: Site | None = None,
    stream: Kind | None = None,
    *,
    calibrated: bool = True,
) -> FileSource:
    """Open a recording, a scanner's file, or the files or folder that hold consecutive parts of one scan.

    `stream` says what they hold, where they do not. Use `calibrated=False` to pass frames on, as `replay`
    does. Their scale and layout may then be unknown.
    """
    named = [paths] if isinstance(paths, Path) else list(paths)
    files = parts.files_of_scan(named)
    if len(files) == 1 and formats.format_of(files[0]) == formats.RECORDING:
        return _open_recording(files[0], site, stream)
    clip, first, kind = _read_with_own_settings(files[0], site, stream)
    if len(files) > 1:
        clip = parts.read_parts(named, files, kind, getattr(site, kind, None))
    # Frames that are not compressed take less time to read than to hand from one thread to another.
    compressed = sum(each.stat().st_size for each in files) < clip.frame_count * first.nbytes
    return _source(named[0], clip, first, site, kind, calibrated=calibrated, read_ahead=compressed)


def source_of_clip(name: Path, clip: Clip, site: Site | None, stream: Kind | None) -> FileSource:
    """Open frames that come from no file. `name` stands for them in messages."""
    first = first_frame(name, clip)
    kind = choose_stream(name, clip, first, site, stream)
    return _source(name, clip, first, site, kind, calibrated=True, read_ahead=False)


def _read_with_own_settings(path: Path, site: Site | None, asked: Kind | None) -> tuple[Clip, Array, Kind]:
    """Read a file with the settings of the stream that it turns out to hold. Also gives its first frame."""
    kinds: list[Kind] = [asked] if asked else [kind for kind in get_args(Kind) if getattr(site, kind, None)]
    refusals = []
    for kind in kinds or get_args(Kind):
        try:
            clip = formats.read_clip(path, getattr(site, kind, None) or formats.NO_SETTINGS)
            first = first_frame(path, clip)
            if choose_stream(path, clip, first, site, asked) == kind:
                return clip, first, kind
        except InputError as error:
            refusals.append(error)
    raise refusals[0] if refusals else InputError(f"{path} could hold either stream. Say which, with `--as`.")


def _source(
    path: Path, clip: Clip, first: Array, site: Site | None, kind: Kind, *, calibrated: bool, read_ahead: bool
) -> FileSource:
    for note in clip.notes:
        log.warning("%s %s", path, note)
    fitted = site_for(path, clip, first, site, kind, calibrated)
    section = getattr(fitted, kind)
    times = frame_times(path, clip, kind, section)
    if kind == "dce" or section.samples == "bmode":
        clip = as_grey_levels(path, clip, first, kind, section)
    if read_ahead:
        clip = replace(clip, frames=partial(_read_ahead, clip, max(_READ_AHEAD_BYTES // first.nbytes, 1)))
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
    transposed = is_rf and lines_are_columns(clip)
    timed = zip(clip.frames(), times.tolist(), arrivals(times).tolist(), strict=True)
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
                arrival=arrival, device=name, time=time, matrix=pose.matrix, valid=pose.valid, link=FILE_LINK
            )
        if isinstance(frame, BadFrame):
            yield Drop(arrival=arrival, device=section.device, reason=frame.reason, detail=frame.detail)
            continue
        yield Frame(
            arrival=arrival,
            device=section.device,
            time=time,
            pixels=_engine_layout(frame.T if transposed else frame),
            link=FILE_LINK,
            samples=samples,
            orientation=orientation,
            picture_orientation=clip.orientation if is_rf and not orientation else None,
            scanner_settings=clip.scanner_settings[number] if clip.scanner_settings else "",
        )


def _read_ahead(clip: Clip, batch: int) -> Frames:
    """Decode the next batch of frames in a thread while these are analysed. Decoding releases the GIL."""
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
