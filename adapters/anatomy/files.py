"""Turns a file of targets, lesions or the gland into the one command that gives it to the engine.

The file is checked here as the engine will check it, since a link cannot tell its sender of a refusal.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from sonograde.adapters.anatomy import points, surfaces
from sonograde.adapters.anatomy.axes import Axes as Axes
from sonograde.adapters.anatomy.axes import UnstatedAxesError as UnstatedAxesError
from sonograde.adapters.links.igtl.commands import unique_names
from sonograde.models.errors import InputError
from sonograde.streamer.anatomy import CaseAnatomy
from sonograde.streamer.events import Anatomy, Lesion, Target, Targets
from sonograde.streamer.targets import RefusedError, TargetList

MAX_ANATOMY_BYTES = 128 << 20
_MAX_LIST_BYTES = 1 << 20
"""3D Slicer's file of 50 points has 40 KiB."""

_POINT_READERS = {
    ".json": points.read_markups,
    ".fcsv": points.read_fcsv,
    **dict.fromkeys((".csv", ".tsv", ".txt", ".xlsx"), points.read_target_table),
}
_SURFACE_READERS = {
    ".stl": surfaces.read_stl,
    **dict.fromkeys((".seg.nrrd", ".nrrd"), surfaces.read_nrrd),
    **dict.fromkeys((".nii.gz", ".nii"), surfaces.read_nifti),
}
SUFFIXES = (*_POINT_READERS, *_SURFACE_READERS)
_GLAND_NAME = re.compile(r"(whole[ _-]?)?(prostate|gland|prostate[ _-]?gland)", re.IGNORECASE)


def read_anatomy(
    name: str,
    data: bytes,
    *,
    axes: Axes | None = None,
    gland: bool = False,
    arrival: float = 0.0,
    case: int | None = None,
) -> Targets | Anatomy:
    """Read a file's bytes, or raise InputError. Its name gives its format, and names a lesion without one.

    `axes` holds for a file that states neither LPS nor RAS. Without it, such a file raises UnstatedAxesError.
    With `gland`, all that the file outlines is the gland. Otherwise its surfaces are lesions, but for one
    that is named `prostate` or `gland`.
    """
    suffix = next((each for each in SUFFIXES if name.lower().endswith(each)), None)
    if suffix is None or (gland and suffix in _POINT_READERS):
        lists = "" if gland else ".mrk.json, .fcsv, .csv, .xlsx, "
        raise InputError(f"{name} cannot be read by that name. Give a {lists}.stl, .nrrd or .nii file.")
    limit = _MAX_LIST_BYTES if suffix in _POINT_READERS else MAX_ANATOMY_BYTES
    if len(data) > limit:
        raise InputError(f"{name} is over the limit of {limit >> 20} MiB for such a file.")
    event: Targets | Anatomy
    if suffix in _POINT_READERS:
        event = Targets(arrival=arrival, targets=tuple(_POINT_READERS[suffix](name, data, axes)), case=case)
        if not event.targets:
            raise InputError(f"{name} holds no placed point.")
    else:
        event = replace(_read_surfaces(name, suffix, data, axes, gland), arrival=arrival, case=case)
    _check([event], name)
    return event


def read_anatomy_files(
    targets: Iterable[Path], gland: Path | None = None, axes: Axes | None = None
) -> list[Targets | Anatomy]:
    """Read files into at most one list of all their points, and one `Anatomy` of all their surfaces."""
    files = [*((path, False) for path in targets), *([(gland, True)] if gland else [])]
    return merged(
        [read_anatomy(path.name, _read_bytes(path), axes=axes, gland=is_gland) for path, is_gland in files]
    )


def merged(read: Sequence[Targets | Anatomy]) -> list[Targets | Anatomy]:
    """Merge what several files hold into at most one list and one `Anatomy`, or raise InputError."""
    listed: list[Target] = []
    anatomy = Anatomy(arrival=0.0)
    for event in read:
        if isinstance(event, Targets):
            listed += event.targets
        else:
            anatomy = replace(
                anatomy, gland=event.gland or anatomy.gland, lesions=anatomy.lesions + event.lesions
            )
    events: list[Targets | Anatomy] = [Targets(arrival=0.0, targets=tuple(listed))] if listed else []
    events += [anatomy] if anatomy.gland or anatomy.lesions else []
    if len(read) > 1:
        _check(events, "These files together")
    return events


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_ANATOMY_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _read_surfaces(name: str, suffix: str, data: bytes, axes: Axes | None, gland: bool) -> Anatomy:
    try:
        named = _SURFACE_READERS[suffix](name, data, axes, gland)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # A damaged file can fail anywhere in its library's parser.
        raise InputError(f"{name} is damaged ({error!s:.100}). Save it again.") from error
    stem, outlined, lesions = name[: -len(suffix)], None, []
    for own, surface in named:
        label = f"{stem} {own}".strip() if own.isdigit() or not own else own
        if outlined is None and (gland or _GLAND_NAME.fullmatch(label)):
            outlined = surface
        else:
            lesion_name, mri = points.split_mri(label)
            lesions.append(Lesion(lesion_name, surface, mri))
    names = unique_names(lesion.name for lesion in lesions)
    renamed = (replace(lesion, name=name) for lesion, name in zip(lesions, names, strict=True))
    return Anatomy(arrival=0.0, gland=outlined, lesions=tuple(renamed))


def _check(events: Iterable[Targets | Anatomy], what: str) -> None:
    """Raise InputError if an empty case would refuse these events."""
    targets = TargetList(registration=None)
    try:
        for event in events:
            if isinstance(event, Targets):
                targets.apply(event)
            else:
                CaseAnatomy(targets).apply(event)
    except RefusedError as refusal:
        raise InputError(f"{what} cannot be used: {refusal}.") from refusal
