"""Joins consecutive parts of one scan, from several clips or from a file for each frame, into one clip."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from sonograde.adapters.files import formats
from sonograde.adapters.files.clip import Clip, Frames, TrackedTransform, check_size
from sonograde.adapters.files.timing import frame_times, stated_times, usual_interval_s
from sonograde.models.arrays import Floats
from sonograde.models.errors import InputError
from sonograde.models.folder import Kind
from sonograde.streamer.settings import DceSettings, RfSettings

_MAX_GAP_S = 120.0
"""Parts that are further apart than this are not of one bolus, whose first pass is over by then."""
_MAX_OVERLAP_S = 1.0
"""Start times are often cut to whole seconds, so a part may seem to begin this long before the last ends."""
_NAME_THE_FILES = "Name only the files of one scan."


def files_of_scan(named: Sequence[Path]) -> list[Path]:
    """The files that hold frames, among the named files and in the named folders."""
    files = [file for path in named for file in formats.scan_files(path)]
    if len(files) == 1 and files == list(named):
        return files
    if len({file.resolve() for file in files}) < len(files):
        raise InputError(f"A file is named twice. {_NAME_THE_FILES}")
    kinds = {file: formats.format_of(file) for file in files}
    if recording := next((file for file in files if kinds[file] == formats.RECORDING), None):
        raise InputError(f"{recording} is a recording, which is a whole case. Name it alone.")
    if "dicom" in kinds.values():
        from sonograde.adapters.files.dicom import is_document

        chosen = set(named)
        pictures = [
            file for file in files if file in chosen or kinds[file] != "dicom" or not is_document(file)
        ]
        return pictures or files
    return files


def read_parts(
    named: Sequence[Path], files: Sequence[Path], stream: Kind, section: RfSettings | DceSettings | None
) -> Clip:
    """Join files in the order of their times, or else of their numbers, or else as they are listed."""
    settings = section or formats.NO_SETTINGS

    def read_header(file: Path) -> Clip:
        # The reader is made anew when it is needed, so that thousands of headers are not held.
        return replace(
            formats.read_clip(file, settings), frames=lambda: formats.read_clip(file, settings).frames()
        )

    clips = {file: read_header(file) for file in files}
    _check_alike(clips, in_folder=any(map(formats.is_folder, named)))
    numbers = {file: clip.acquisition.number or 0 for file, clip in clips.items()}
    if (
        len(set(numbers.values())) == len(files)
        and len({each.acquisition.series for each in clips.values()}) == 1
    ):
        clips = {file: clips[file] for file in sorted(files, key=numbers.__getitem__)}
    notes = list(dict.fromkeys(note for clip in clips.values() for note in clip.notes))
    if all(clip.frame_count == 1 for clip in clips.values()):
        order, times = _time_single_frames(clips)
    else:
        order, times = _time_clips(clips, stream, section, notes)
    ordered = [clips[file] for file in order]
    count = sum(clip.frame_count for clip in ordered)
    check_size(count, ordered[0].shape, ordered[0].dtype)

    def frames() -> Frames:
        for clip in ordered:
            yield from clip.frames()

    no_transforms: dict[str, TrackedTransform] = {}
    transforms = [each for clip in ordered for each in clip.transforms or [no_transforms] * clip.frame_count]
    return replace(
        ordered[0],
        frame_count=count,
        frames=frames,
        times=times,
        why_no_times="has files of single frames that state no times, or times too coarse to tell them apart",
        transforms=transforms if any(transforms) else (),
        scanner_settings=[
            each for clip in ordered for each in clip.scanner_settings or [""] * clip.frame_count
        ],
        notes=tuple(notes),
        details={**ordered[0].details, "files": len(files)},
    )


def _check_alike(clips: dict[Path, Clip], in_folder: bool) -> None:
    """Refuse files that cannot be parts of one scan. A folder must not mix examinations either."""

    def traits(clip: Clip) -> dict[str, object]:
        single = clip.frame_count == 1
        return {
            "formats": clip.format,
            "examinations": in_folder and (clip.acquisition.study, single and clip.acquisition.series),
            "sizes or types of frame": (clip.shape, clip.dtype.kind == "c", clip.levels_from),
            "depths or zooms": (clip.panels, clip.depth_mm, clip.geometry),
            "layouts": (clip.samples, clip.labelled_samples, clip.orientation),
            "kinds, a single picture and a cine": in_folder and single,
        }

    first_file, first = next((file, traits(clip)) for file, clip in clips.items())
    for file, clip in clips.items():
        if differing := [name for name, trait in traits(clip).items() if trait != first[name]]:
            raise InputError(f"{first_file} and {file} are of different {differing[-1]}. {_NAME_THE_FILES}")


def _starts_s(clips: dict[Path, Clip]) -> dict[Path, float] | None:
    """When each part begins, by the first clock that every part has and that tells them all apart."""
    for starts in zip(*(clip.acquisition.starts_s for clip in clips.values()), strict=False):
        if None not in starts and len(set(starts)) == len(starts):
            earliest = min(starts)
            return {file: start - earliest for file, start in zip(clips, starts, strict=True)}
    return None


def _time_single_frames(clips: dict[Path, Clip]) -> tuple[list[Path], Floats | None]:
    own = {file: float(times[0]) for file, clip in clips.items() if (times := stated_times(clip)) is not None}
    if starts_s := _starts_s(clips) or (own if len(set(own.values())) == len(clips) else None):
        order = sorted(clips, key=starts_s.__getitem__)
        for before, after in pairwise(order):
            _check_gap(before, after, starts_s[after] - starts_s[before])
        return order, np.array([starts_s[file] for file in order])
    order = list(clips)
    numbers = np.array([clip.acquisition.number or 0 for clip in clips.values()])
    steps = np.diff(numbers)
    if interval_s := clips[order[0]].acquisition.interval_s:
        return order, interval_s * (numbers - numbers[0] if (steps > 0).all() else np.arange(len(order)))
    if (steps > 0).all() and (steps != steps.min()).any():
        raise InputError(
            f"The frame after {order[int(steps.argmax())]} is missing, and the files state no times. "
            "Copy them again."
        )
    return order, None


def _time_clips(
    clips: dict[Path, Clip], stream: Kind, section: RfSettings | DceSettings | None, notes: list[str]
) -> tuple[list[Path], Floats]:
    own = {file: frame_times(file, clip, stream, section) for file, clip in clips.items()}
    interval_s = usual_interval_s(max(own.values(), key=len))
    firsts_s = {file: float(np.nanmin(times)) for file, times in own.items()}
    starts_s = _starts_s(clips)
    # Parts whose times all begin within a frame of each other each count from their own start.
    if starts_s is None and max(firsts_s.values()) - min(firsts_s.values()) > interval_s:
        starts_s = firsts_s
    if starts_s is None:
        notes.append("and its other parts do not say when they began, so they are joined without a gap.")
    order = sorted(clips, key=starts_s.__getitem__) if starts_s else list(clips)
    joined: list[Floats] = []
    for before, file in zip([order[0], *order], order, strict=False):
        start_s = starts_s[file] if starts_s else 0.0
        if joined:
            end_s = float(np.nanmax(joined[-1]))
            if starts_s:
                _check_gap(before, file, start_s - end_s)
            start_s = start_s if start_s > end_s + interval_s / 2 else end_s + interval_s
        joined.append(own[file] - firsts_s[file] + start_s)
    return order, np.concatenate(joined)


def _check_gap(before: Path, after: Path, gap_s: float) -> None:
    if not -_MAX_OVERLAP_S <= gap_s <= _MAX_GAP_S:
        when = f"{gap_s:.0f} s after" if gap_s > 0 else f"{-gap_s:.0f} s before"
        raise InputError(
            f"{after} begins {when} {before} ends, so it is not its next part. {_NAME_THE_FILES}"
        )
