"""Reads poses from TRANSFORM, POSITION and TDATA messages, and from a TRACKEDFRAME's fields."""

import math
import struct
from collections.abc import Mapping, Sequence

import numpy as np

from sonograde.adapters.links.igtl.framing import IgtlMessage, read_text, unpack
from sonograde.adapters.links.wire import RefusedMessage, check_name
from sonograde.models.arrays import Floats
from sonograde.streamer.events import Pose
from sonograde.streamer.limits import MAX_DEVICES

STATUS_KEY = "TransformStatus"

_TRANSFORM = struct.Struct(">12f")  # three axes, then the origin
_TOOL = struct.Struct(">20s2x12f")  # one tool of a TDATA: its name, 2 skipped bytes, its transform


def status_is_ok(metadata: Mapping[str, str], key: str = STATUS_KEY) -> bool:
    """Return whether the sender calls its transform valid. One that reports no status is believed."""
    return metadata.get(key, "OK").upper() == "OK"


def read_transform(message: IgtlMessage, arrival: float, link: str) -> Pose:
    return _pose(message, _from_columns(unpack(_TRANSFORM, message.content)), arrival, link)


def read_position(message: IgtlMessage, arrival: float, link: str) -> Pose:
    """Read a position, alone or with a quaternion whose w may be left out."""
    if len(message.content) not in (12, 24, 28):
        raise RefusedMessage("malformed", f"a POSITION has 12, 24 or 28 bytes, not {len(message.content)}")
    numbers = struct.unpack(f">{len(message.content) // 4}f", message.content)
    x, y, z = numbers[3:6] or (0, 0, 0)
    w = numbers[6] if len(numbers) == 7 else math.sqrt(max(0, 1 - x * x - y * y - z * z))
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = _rotation_matrix((x, y, z, w)), numbers[:3]
    return _pose(message, matrix, arrival, link)


def _rotation_matrix(quaternion: tuple[float, float, float, float]) -> Floats:
    """Return the (3, 3) rotation for (x, y, z, w), or NaN, which the engine takes as lost tracking."""
    # This is imported on first use, because it would add 27 ms to start-up and few trackers send POSITION.
    from scipy.spatial.transform import Rotation

    if not 0 < math.hypot(*quaternion) < math.inf:
        return np.full((3, 3), np.nan)
    matrix: Floats = Rotation.from_quat(quaternion).as_matrix()
    return matrix


def read_tracking_data(message: IgtlMessage, arrival: float, link: str) -> list[Pose]:
    """Read a pose for each tool. PLUS adds full names and statuses as `<name>Index` and `<name>Status`."""
    count, remainder = divmod(len(message.content), _TOOL.size)
    if remainder:
        raise RefusedMessage("malformed", f"a TDATA is not a whole number of {_TOOL.size}-byte tools")
    _check_count(count)
    metadata = message.metadata
    names = {index: key.removesuffix("Index") for key, index in metadata.items() if key.endswith("Index")}
    poses = []
    for index, (raw_name, *numbers) in enumerate(_TOOL.iter_unpack(message.content)):
        short, full = read_text(raw_name), names.get(str(index), "")
        name = check_name(full) if full.startswith(short) else short
        valid = status_is_ok(metadata, f"{name}Status") and status_is_ok(metadata)
        matrix = _from_columns(numbers)
        poses.append(
            Pose(arrival=arrival, device=name, time=message.time, matrix=matrix, valid=valid, link=link)
        )
    return poses


def poses_in_fields(fields: Mapping[str, str], time: float, arrival: float, link: str) -> list[Pose]:
    """Read each `<name>Transform` with its `<name>TransformStatus`. A garbled one is an invalid pose."""
    keys = [key for key in fields if key.endswith("Transform")]
    _check_count(len(keys))
    poses = []
    for key in keys:
        try:
            matrix = np.array(fields[key].split(), float).reshape(4, 4)
            valid = status_is_ok(fields, f"{key}Status")
        except ValueError:
            matrix, valid = np.eye(4), False
        name = check_name(key.removesuffix("Transform"))
        poses.append(Pose(arrival=arrival, device=name, time=time, matrix=matrix, valid=valid, link=link))
    return poses


def _check_count(count: int) -> None:
    if count > MAX_DEVICES:
        raise RefusedMessage("too_large", f"a message holds {count} poses, over the limit of {MAX_DEVICES}")


def _from_columns(numbers: Sequence[float]) -> Floats:
    """Return the (4, 4) matrix whose top three rows are sent as 12 numbers, column by column."""
    return np.array([numbers[0::3], numbers[1::3], numbers[2::3], (0, 0, 0, 1)])


def _pose(message: IgtlMessage, matrix: Floats, arrival: float, link: str) -> Pose:
    valid = status_is_ok(message.metadata)
    return Pose(
        arrival=arrival, device=message.device, time=message.time, matrix=matrix, valid=valid, link=link
    )
