"""MATLAB `.mat`: which variable holds the frames, and along which axis."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from sonograde.adapters.files import mat5
from sonograde.adapters.files.clip import MAX_FRAMES, Clip, Frames, check_size, checked_times
from sonograde.adapters.files.mat5 import Variable
from sonograde.models.errors import InputError

_TIME_NAMES = ("times", "timestamps", "time", "t")


def read_clip(path: Path) -> Clip:
    with path.open("rb") as file:
        version = file.read(128)[124:]
    if version in (b"\0\1IM", b"\1\0MI"):
        variables = mat5.read_variables(path, "<" if version.endswith(b"IM") else ">")
    elif version in (b"\0\2IM", b"\2\0MI"):
        from sonograde.adapters.files import mat73

        variables = mat73.read_variables(path)
    else:
        raise InputError("is no MATLAB file of version 5 to 7.3. Save it with -v7 or -v7.3.")

    pictures = _pictures(variables)
    name = next((name for name in _TIME_NAMES if name in variables and variables[name] is not pictures), None)
    ticks = math.prod(variables[name].sizes) if name else None
    sizes = pictures.sizes if len(pictures.sizes) > 2 else (*pictures.sizes, 1)
    # MATLAB's habit is frames last. A file saved from numpy has them first, which its times reveal.
    first = ticks == sizes[0] != sizes[-1] and len(pictures.sizes) > 2
    count, shape = (sizes[0], sizes[1:]) if first else (sizes[-1], sizes[:-1])
    check_size(count, shape, pictures.dtype, whole=first)
    if name and ticks and ticks > MAX_FRAMES:
        raise InputError(
            f"has {count} frames but {ticks} values in `{name}`. It needs one for each, in seconds."
        )

    def frames() -> Frames:
        if first or len(pictures.sizes) == 2:
            yield from pictures.whole().reshape(count, *shape)
        else:
            yield from pictures.slices()

    return Clip(
        format="MATLAB",
        frame_count=count,
        shape=shape,
        dtype=pictures.dtype,
        frames=frames,
        times=checked_times(np.asarray(variables[name].whole()), count, name) if name else None,
        no_times="has no variable called `times`",
        lines_may_be_columns=not first,
    )


def _pictures(variables: Mapping[str, Variable]) -> Variable:
    if "frames" in variables:
        return variables["frames"]
    stacks = [each for each in variables.values() if len(each.sizes) > 2]
    candidates = stacks or [each for each in variables.values() if min(each.sizes) > 1]
    if len(candidates) != 1:
        raise InputError(
            f"has {len(candidates)} numeric arrays that could be frames, and none called `frames`. "
            "Save it with the variables `frames` and `times`, outside any struct or cell."
        )
    return candidates[0]
