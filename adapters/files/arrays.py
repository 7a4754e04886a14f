"""Finds the frames and their times among the arrays of an npz, MATLAB or HDF5 file, and tells their axes.

Such a file does not say which array is the cine, nor what its axes count. Both are taken from the names and
the sizes where those leave no doubt, and otherwise from the site's `variable` and `axes`.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sonograde.adapters.files.clip import (
    MAX_FRAMES,
    Clip,
    Frames,
    Lines,
    check_size,
    checked_times,
    natural_order,
)
from sonograde.models.arrays import Array, Floats
from sonograde.models.errors import InputError
from sonograde.streamer.settings import Axis, ReadingSettings

MAX_ARRAYS = 100_000
Pieces = Generator[Array, None, None]

_TIME_NAMES = ("times", "timestamps", "time", "t")
_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")
_LAYOUTS: tuple[tuple[Axis, ...], ...] = (
    ("rows", "columns"),
    ("frames", "rows", "columns"),
    ("rows", "columns", "frames"),
    ("frames", "rows", "columns", "colours"),
    ("frames", "colours", "rows", "columns"),
    ("rows", "columns", "colours", "frames"),
    ("rows", "columns", "frames", "colours"),
)
"""The orders of axes that are recognised without the site's `axes`."""
_ORDER = {"frames": 0, "rows": 1, "lines": 1, "columns": 2, "samples": 2, "colours": 3, "iq": 3}
_MIN_SIDE = 8
"""No scanner's frame has fewer rows, columns or lines than this."""


@dataclass(frozen=True)
class StoredArray:
    """An array in a file, whose samples have not been read yet."""

    sizes: tuple[int, ...]
    """The lengths of its axes, as numpy's `shape` or MATLAB's `size` gives them."""
    dtype: np.dtype[Any]
    column_major: bool = False
    """Whether its first axis is the fastest in the file."""

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """The lengths of its axes that are not 1, with the slowest first."""
        return tuple(size for size in self.sizes[:: -1 if self.column_major else 1] if size != 1)

    @property
    def pieces(self) -> tuple[int, tuple[int, ...]]:
        """The number and shape of the pieces that it is read in: slices, or for up to two axes the whole."""
        shape = self.stored_shape
        return (shape[0], shape[1:]) if len(shape) > 2 else (1, shape)


@dataclass(frozen=True, eq=False)
class _Variable:
    array: StoredArray
    read: Callable[[], Pieces]


def array_clip(
    format_name: str,
    arrays: Mapping[str, StoredArray],
    read: Callable[[Sequence[str]], Pieces],
    settings: ReadingSettings,
    *,
    from_matlab: bool = False,
) -> Clip:
    """Describe the cine among a file's arrays. `read` gives the `pieces` of each named array in turn."""
    variables = {name: _Variable(array, partial(read, [name])) for name, array in arrays.items()}
    variables |= _numbered_frames(arrays, read) | _iq_pairs(variables)
    name = _choose_variable(variables, settings.variable)
    cine = variables[name]
    times_name = _find_times(name, cine.array.sizes, arrays)
    time_count = math.prod(arrays[times_name].sizes) if times_name else None
    sizes = [size for size in cine.array.sizes if size != 1]
    if settings.axes:
        axes = _checked_axes(settings.axes, sizes)
    else:
        axes = _infer_axes(name, cine, time_count, from_matlab)
    count, shape, frames = _arranged(cine, axes)
    lines: Lines = "rows"
    if not settings.axes:
        lines = "longer_side_assumed" if from_matlab and axes[0] != "frames" else "rows_assumed"
    return Clip(
        format=format_name,
        frame_count=count,
        shape=shape[:2] if "iq" in axes else shape,
        dtype=np.dtype(np.complex64) if "iq" in axes else cine.array.dtype,
        frames=frames,
        times=_read_times(variables[times_name], count, times_name) if times_name else None,
        why_no_times="has no array called `times`",
        lines=lines,
    )


def as_complex(real: Array, imaginary: Array) -> Array:
    """Join real and imaginary parts of any numeric type as complex64."""
    with np.errstate(all="ignore"):
        return np.stack([real, imaginary], axis=-1, dtype=np.float32).copy().view(np.complex64)[..., 0]


# Which arrays


def _numbered_frames(
    arrays: Mapping[str, StoredArray], read: Callable[[Sequence[str]], Pieces]
) -> dict[str, _Variable]:
    """Join pictures whose names differ only in a number, as in a cell array, under a name with `:` for it."""
    groups = defaultdict(list)
    for name, array in arrays.items():
        if _is_one_picture(array):
            groups[_LAST_NUMBER.sub(":", name)].append(name)

    def pieces(names: Sequence[str], joined: StoredArray) -> Pieces:
        with closing(read(names)) as parts:
            for _ in names:
                picture = [next(parts) for _ in range(arrays[names[0]].pieces[0])]
                yield np.array(picture, joined.dtype).reshape(joined.pieces[1])

    variables = {}
    for group, names in groups.items():
        first, count = arrays[names[0]], len(names)
        if count > 2 and len({(arrays[name].sizes, arrays[name].column_major) for name in names}) == 1:
            # The axes of length 1 show that the frames are where they are put here, as Verasonics's do.
            sizes = (*first.sizes, 1, 1, count) if first.column_major else (count, 1, 1, *first.sizes)
            dtype = np.result_type(*{arrays[name].dtype for name in names})
            joined = StoredArray(sizes, dtype, first.column_major)
            variables[group] = _Variable(joined, partial(pieces, sorted(names, key=natural_order), joined))
    return variables


def _iq_pairs(variables: Mapping[str, _Variable]) -> dict[str, _Variable]:
    """Join Verasonics's `IData` and `QData` as the `IQData` that its older software saves."""

    def pieces(real: _Variable, imaginary: _Variable) -> Pieces:
        for parts in zip(real.read(), imaginary.read(), strict=True):
            yield as_complex(*parts)

    pairs = {}
    for name, real in variables.items():
        imaginary = variables.get(name.replace("IData", "QData")) if "IData" in name else None
        if imaginary and imaginary.array.sizes == real.array.sizes:
            joined = StoredArray(real.array.sizes, np.dtype(np.complex64), real.array.column_major)
            pairs[name.replace("IData", "IQData")] = _Variable(joined, partial(pieces, real, imaginary))
    return pairs


def _is_one_picture(array: StoredArray) -> bool:
    sizes = [size for size in array.sizes if size != 1]
    return array.dtype.kind in "iufc" and (len(sizes) == 2 or sizes[2:] == [3])


def _last_part(name: str) -> str:
    """An array's own name, without the structs, groups or cells that it lies in."""
    return re.split(r"[./]", name)[-1].partition("{")[0].lower()


def _choose_variable(variables: Mapping[str, _Variable], wanted: str | None) -> str:
    """The variable that the site names, or else the one called `frames`, or the only one that could be."""
    numeric = [name for name, each in variables.items() if each.array.dtype.kind in "iufc"]
    pictures = [name for name in numeric if _is_one_picture(variables[name].array)]
    stacks = [name for name in numeric if len(variables[name].array.stored_shape) > 2]
    stacks = [name for name in stacks if not _is_one_picture(variables[name].array)] or stacks
    joined = {name for name in stacks if "IQData" in name}
    stacks = [name for name in stacks if name in joined or re.sub("[IQ]Data", "IQData", name) not in joined]
    if wanted and "" not in variables:  # An .npy file has one array, without a name.
        wanted = wanted.lstrip("/")
        within = re.compile(rf"(.*[./])?{re.escape(wanted)}([{{(./].*)?")
        found = list(filter(within.fullmatch, stacks)) or list(filter(within.fullmatch, pictures))
        found = [wanted] if wanted in variables else found
        if len(found) != 1:
            raise InputError(
                f"has {len(found)} arrays called {wanted!r}. Set `variable` in the site file to one of "
                f"{_listed(variables, found or stacks or pictures)}."
            )
        return found[0]
    found = [name for name in ("frames", "") if name in variables]
    found = found or [name for name in stacks if _last_part(name) == "frames"] or stacks or pictures
    if not found:
        raise InputError("holds no array that could be frames. Save them as (frames, rows, columns).")
    if len(found) > 1:
        raise InputError(
            f"has {len(found)} numeric arrays that could be frames: {_listed(variables, found)}. Name one as "
            "`variable` in [rf] or [dce] in the site file."
        )
    return found[0]


def _listed(variables: Mapping[str, _Variable], names: Sequence[str]) -> str:
    described = [f"{json.dumps(name[:64])} ({_sides(variables[name].array.sizes)})" for name in names[:8]]
    return ", ".join(described) + (" and others" if len(names) > 8 else "")


def _sides(sizes: Sequence[int]) -> str:
    return " × ".join(map(str, sizes))


def _find_times(name: str, sizes: tuple[int, ...], arrays: Mapping[str, StoredArray]) -> str | None:
    """The array of times nearest to the frames. In an unnamed npz, it is the list that fits them."""
    folder = re.sub(r"[^./]*$", "", name)
    for wanted in _TIME_NAMES:
        found = [each for each in arrays if _last_part(each) == wanted and each != name]
        beside = [each for each in found if each.lower() == f"{folder.lower()}{wanted}"]
        # A lone `time` is when the file was made, or how long it lasts.
        lists = [each for each in beside or found if wanted == "times" or math.prod(arrays[each].sizes) > 1]
        if len(lists) == 1:
            return lists[0]
    unnamed = [
        each
        for each, array in arrays.items()
        if each.startswith("arr_") and len(array.sizes) == 1 and array.sizes[0] in sizes
    ]
    return unnamed[0] if len(unnamed) == 1 else None


def _read_times(times: _Variable, count: int, name: str) -> Floats:
    if times.array.dtype.hasobject or not 0 < math.prod(times.array.sizes) <= MAX_FRAMES:
        raise InputError(f"has {count} frames, so `{name}` must hold {count} plain numbers, in seconds.")
    return checked_times(np.array(list(times.read())), count, name)


# Which axes


def _checked_axes(axes: tuple[Axis, ...], sizes: Sequence[int]) -> tuple[Axis, ...]:
    places = sorted(_ORDER[axis] for axis in axes if axis != "frames")
    if len(axes) != len(sizes) or places not in ([1, 2], [1, 2, 3]):
        raise InputError(
            f"has an array of {_sides(sizes)}, which the site's `axes` does not fit. It needs a word for "
            'each of these axes, with "rows" or "lines" once, and "columns" or "samples" once.'
        )
    if "iq" in axes and sizes[axes.index("iq")] != 2:
        raise InputError(f'has an array of {_sides(sizes)}, and the "iq" in `axes` must be an axis of 2.')
    return axes


def _infer_axes(name: str, cine: _Variable, time_count: int | None, from_matlab: bool) -> tuple[Axis, ...]:
    """The order of the axes, from the number of times or else from the convention of the file's language."""
    sizes = [size for size in cine.array.sizes if size != 1]
    fitting = [dict(zip(axes, sizes, strict=True)) for axes in _LAYOUTS if len(axes) == len(sizes)]
    fitting = [layout for layout in fitting if layout.get("colours", 3) in (3, 4)]
    if len(sizes) == 3 and time_count == sizes[1] and sizes.count(sizes[1]) == 1:
        return "rows", "frames", "columns"
    fitting = [layout for layout in fitting if layout.get("frames") == time_count] or fitting
    if from_matlab:
        fitting.sort(key=lambda layout: "frames" not in list(layout)[-1:])
    if not fitting:
        raise InputError(
            f"has an array of {_sides(sizes) or 'one number'}, and not (frames, rows, columns). If it has "
            "further axes, name each in order in the site file, such as "
            '`axes = ["samples", "lines", "frames", "frames"]` for pages of frames.'
        )
    usual, *others = fitting
    _arranged(cine, tuple(usual))  # This refuses frames past a limit, before any is read.
    # An axis of length 1 between the frames and the picture sets the frames apart.
    set_apart = cine.array.sizes[-2 if from_matlab else 1] == 1 if others else False
    others = [each for each in others if min(each["rows"], each["columns"]) >= _MIN_SIDE and not set_apart]
    # Our own layout is an npz with `frames`, so that is doubted only on strong evidence.
    margin = 2 if name == "frames" and not from_matlab else 1
    if others and _is_rf(cine):
        # An RF line has more samples than a hold has frames, so a very long axis is more likely the samples.
        others = others if usual["frames"] > 2 * margin * max(usual["rows"], usual["columns"]) else []
    else:
        others = [each for each in others if margin * _distortion(each) < _distortion(usual)]
    if others:
        choices = " or ".join(
            f"`axes = {json.dumps(list(each))}` for {each['frames']} frames" for each in (others[0], usual)
        )
        raise InputError(
            f"has an array of {_sides(sizes)} and no times that show which axis counts the frames. "
            f"Add {choices} to [rf] or [dce] in the site file."
        )
    return tuple(usual)


def _distortion(layout: Mapping[Axis, int]) -> float:
    """The factor by which a frame's proportions differ from a screen's 4 to 3."""
    ratio = 0.75 * layout["columns"] / max(layout["rows"], 1)
    return max(ratio, 1 / ratio) if ratio else math.inf


def _is_rf(cine: _Variable) -> bool:
    """Whether the samples are complex, or oscillate about zero."""
    if cine.array.dtype.kind in "uc":
        return cine.array.dtype.kind == "c"
    with closing(cine.read()) as pieces:
        return bool(0.2 < np.mean(next(pieces) < 0) < 0.8)


def _arranged(cine: _Variable, axes: Sequence[Axis]) -> tuple[int, tuple[int, ...], Callable[[], Frames]]:
    """The count and shape of the frames, and their reader, which streams if the frames are stored in turn."""
    stored_shape, dtype = cine.array.stored_shape, cine.array.dtype
    places = [_ORDER[axis] for axis in axes][:: -1 if cine.array.column_major else 1]
    order = sorted(range(len(places)), key=places.__getitem__)
    frame_axes = places.count(0)
    count = math.prod(stored_shape[at] for at in order[:frame_axes])
    shape = tuple(stored_shape[at] for at in order[frame_axes:])
    streamed = places[0] == 0
    checked = (shape[0], 2 * shape[1]) if "iq" in axes else shape
    check_size(count, checked, dtype, loaded_whole=not streamed)
    if streamed:
        check_size(count // stored_shape[0], checked, dtype, loaded_whole=True)

    def blocks() -> Pieces:
        if streamed:
            yield from (piece[np.newaxis] for piece in cine.read())
            return
        for number, piece in enumerate(cine.read()):
            if not number:  # By now the reader has checked that the file can hold so much.
                whole = np.empty((cine.array.pieces[0], *piece.shape), dtype)
            whole[number] = piece
        yield whole.reshape(stored_shape)

    def frames() -> Frames:
        for block in blocks():
            turned = block.transpose(order)
            for frame in turned if frame_axes == 1 else turned.reshape(-1, *shape):
                yield as_complex(frame[..., 0], frame[..., 1]) if "iq" in axes else frame

    return count, shape, frames
