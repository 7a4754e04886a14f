"""Reads MATLAB `.mat`: chooses the variable that holds the frames, and the axis that counts them.

`mat5` and `mat73` list the variables of the two kinds of MAT-file.
"""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from sonograde.adapters.files import mat5
from sonograde.adapters.files.clip import MAX_FRAMES, Clip, Frames, check_size, checked_times
from sonograde.adapters.files.mat5 import MatVariable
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

    cine = _frames_variable(variables)
    name = next((name for name in _TIME_NAMES if name in variables and variables[name] is not cine), None)
    time_count = math.prod(variables[name].sizes) if name else None
    sizes = cine.sizes if len(cine.sizes) > 2 else (*cine.sizes, 1)
    # MATLAB users put the frames last. A file saved from numpy has them first, as the number of times shows.
    frames_first = time_count == sizes[0] != sizes[-1] and len(cine.sizes) > 2
    count, shape = (sizes[0], sizes[1:]) if frames_first else (sizes[-1], sizes[:-1])
    check_size(count, shape, cine.dtype, loaded_whole=frames_first)
    if name and time_count and time_count > MAX_FRAMES:
        raise InputError(
            f"has {count} frames but {time_count} values in `{name}`. It needs one for each, in seconds."
        )

    def frames() -> Frames:
        if frames_first or len(cine.sizes) == 2:
            yield from cine.whole().reshape(count, *shape)
        else:
            yield from cine.slices()

    return Clip(
        format="MATLAB",
        frame_count=count,
        shape=shape,
        dtype=cine.dtype,
        frames=frames,
        times=checked_times(np.asarray(variables[name].whole()), count, name) if name else None,
        why_no_times="has no variable called `times`",
        lines_may_be_columns=not frames_first,
    )


def _frames_variable(variables: Mapping[str, MatVariable]) -> MatVariable:
    """The variable called `frames`, or else the only one that could hold frames."""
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
