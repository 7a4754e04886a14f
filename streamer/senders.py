"""Notices that two senders use one device name, so that nobody can tell whose frame or pose is meant.

A sender that reconnects is no clash: the name then passes from one connection to the next, and stays there.
Nor are copies. PLUS sends the same pose on each of its servers, at different moments.
"""

import math
from collections import deque
from collections.abc import Iterable

import numpy as np

from sonograde.streamer.events import Frame, Pose

REMEMBERED_S = 2.0
"""A sender counts as present, and a clash as lasting, for this long after it was last seen."""
_APART_MM, _APART_RADIANS = 3.0, 0.05
"""Poses that differ by more than either are of different places. A hand moves less between two samples."""
_STILL_MM, _STILL_RADIANS = 1.0, 0.02
"""Poses that differ by less than both show a probe that has not moved."""
_LONGEST_LAG_S = 0.5
"""One link may lag this far behind another that carries the same tracker, so newer poses may still differ."""
_RETURNS_IN_A_CLASH = 3
"""This many jumps back to the place just left mean two senders. A tracker's glitch makes only one."""
_RENAME = "Give each its own name, or stop one."


class _LinkOrder:
    """Follows the order of the links that one name comes by, to notice two that alternate."""

    def __init__(self) -> None:
        self._heard: dict[str, float] = {}
        self._link: str | None = None

    def link_in_between(self, link: str, arrival: float) -> str | None:
        """Note a message. If another link used the name since this one last did, return that link."""
        before, self._link = self._link, link
        if before != link:
            self._heard = {each: at for each, at in self._heard.items() if arrival - at < REMEMBERED_S}
        returned = before != link and link in self._heard
        self._heard[link] = arrival
        return before if returned else None


class FrameSenders:
    """Watches the frames of one device name."""

    def __init__(self) -> None:
        self._link_order = _LinkOrder()
        self._last: Frame | None = None
        self._clash = -math.inf, ""

    def clash(self, frame: Frame) -> str | None:
        """Take a frame, and describe the clash if its name is in use on two links."""
        last, self._last = self._last, frame
        other = self._link_order.link_in_between(frame.link, frame.arrival)
        if last and last.link != frame.link and _is_copy(frame, last):
            self._link_order = _LinkOrder()
        elif other is not None:
            links = _both(frame.link, other)
            self._clash = frame.arrival, f"Two links send frames named {frame.device!r}: {links}. {_RENAME}"
        seen, words = self._clash
        return words if frame.arrival - seen < REMEMBERED_S else None


class PoseSenders:
    """Watches the poses of one name."""

    def __init__(self) -> None:
        self._link_order = _LinkOrder()
        self._paths: dict[str, _Path] = {}
        self._clash = -math.inf, ""

    def add(self, pose: Pose) -> None:
        """Take a pose, and note any clash that it shows."""
        if not (pose.valid and np.isfinite(pose.matrix).all()):
            return
        if pose.link not in self._paths:
            self._paths = {
                link: path
                for link, path in self._paths.items()
                if pose.arrival - path.poses[-1].arrival < REMEMBERED_S
            }
            self._paths[pose.link] = _Path(pose.arrival)
        path = self._paths[pose.link]
        if path.jumps_back_and_forth(pose):
            words = f"Two different poses take turns under the name {pose.device!r}. {_RENAME}"
            self._clash = pose.arrival, f"{words} OpenIGTLink's header keeps only a name's first 20 bytes."
        other = self._link_order.link_in_between(pose.link, pose.arrival)
        if other is not None and other in self._paths and not path.follows(self._paths[other]):
            words = f"Two links send different poses named {pose.device!r}: {_both(pose.link, other)}."
            self._clash = pose.arrival, f"{words} {_RENAME}"

    def clash(self, arrival: float) -> str | None:
        """Describe the clash, if there is one at this time."""
        seen, words = self._clash
        return words if arrival - seen < REMEMBERED_S else None


class _Path:
    """The valid poses that one link has sent lately."""

    def __init__(self, began: float) -> None:
        self._began = began
        self.poses: deque[Pose] = deque(maxlen=512)
        self._left: Pose | None = None
        """The pose before the last jump."""
        self._returns: deque[float] = deque(maxlen=_RETURNS_IN_A_CLASH)

    def jumps_back_and_forth(self, pose: Pose) -> bool:
        """Add a pose. Return whether it is one of a quick run of jumps, each back to the place just left."""
        before = self.poses[-1] if self.poses else pose
        self.poses.append(pose)
        while pose.arrival - self.poses[0].arrival > REMEMBERED_S:
            self.poses.popleft()
        if _is_near(pose, [before], _APART_MM, _APART_RADIANS):
            return False
        left, self._left = self._left, before
        if left is None or not is_still(left, pose):
            return False
        self._returns.append(pose.arrival)
        return len(self._returns) == _RETURNS_IN_A_CLASH and pose.arrival - self._returns[0] < REMEMBERED_S

    def follows(self, other: "_Path") -> bool:
        """Whether two paths may be one. If either lags, its newest pose lies on the other's path."""
        return self.poses[-1].arrival - max(self._began, other._began) < _LONGEST_LAG_S or any(
            _is_near(behind.poses[-1], ahead.poses, _APART_MM, _APART_RADIANS)
            for behind, ahead in ((self, other), (other, self))
        )


def is_still(before: Pose, after: Pose) -> bool:
    """Whether the later pose is valid, and shows the probe where the earlier one did."""
    return after.valid and _is_near(after, [before], _STILL_MM, _STILL_RADIANS)


def _is_near(pose: Pose, others: Iterable[Pose], mm: float, radians: float) -> bool:
    """Whether any of the others is within both limits of the pose."""
    changes = abs(np.array([other.matrix[:3] for other in others]) - pose.matrix[:3])
    return bool((changes <= (radians, radians, radians, mm)).all(axis=(1, 2)).any())


def _is_copy(frame: Frame, other: Frame) -> bool:
    return frame.time == other.time != 0 and np.array_equal(frame.pixels, other.pixels)


def _both(link: str, other: str) -> str:
    return " and ".join(sorted((link, other)))
