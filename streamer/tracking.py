"""Where the image plane was when a frame was taken."""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sonograde.models.arrays import Floats
from sonograde.streamer.events import Frame, Pose
from sonograde.streamer.settings import StreamSettings
from sonograde.streamer.transforms import is_affine, is_rigid

STALE_S = 0.2
"""A pose further than this from a frame says nothing about it."""
_SAME_MOMENT_S = 0.005
"""A pose this close before a frame is as good as any that could still come."""
_SAME_CLOCK_S = 0.25
"""Two senders share a clock if their timestamps, less their arrival times, agree this well."""
_SAME_CLOCK_ON_ONE_LINK_S = 60.0
"""On one connection, a difference below this is taken for lag, which makes the pose stale."""
_LONGEST_FRAME_DELAY_S = 1.0
"""A pose that came this long before its frame may have been stamped by a clock that is ahead."""
_STILL_MM = 1.0
"""Poses that differ by less than this and than _STILL_RADIANS show a probe that has not moved."""
_STILL_RADIANS = 0.02
_UNTRACKED = np.eye(4)


class Placement(NamedTuple):
    """A frame's (4, 4) transform from its image plane to the world, or else why it has none."""

    plane_to_world: Floats | None
    problem: str | None = None


class PoseTracker:
    """Pairs one stream's frames with poses: by timestamp where they share a clock, else by arrival."""

    def __init__(self, settings: StreamSettings) -> None:
        self._name = settings.pose
        self._from_image = settings.pose == settings.device
        self._calibration = np.reshape(settings.calibration or _UNTRACKED, (4, 4))
        self._poses: deque[Pose] = deque(maxlen=512)

    def add(self, pose: Pose) -> None:
        if self._poses and pose.time != 0:
            newest = self._poses[-1]
            if pose.time == newest.time:  # a tracker that has hung repeats itself, and is no fresher
                pose = replace(pose, arrival=self._poses.pop().arrival)
            elif pose.time < newest.time:
                self._poses.clear()
        self._poses.append(pose)

    def clock_stepped_back(self, frame: Frame) -> None:
        """Forget the poses from before the step, which would pair with the wrong frames."""
        if self._poses and self._poses[-1].time > frame.time + STALE_S:
            self._poses.clear()

    def has_caught_up(self, frame: Frame) -> bool:
        """Return False while a better pose for this frame may be on its way."""
        if self._name is None or self._from_image:
            return True
        if not self._poses:
            return False
        return _lead(self._poses[-1], frame, shares_clock(self._poses[-1], frame)) >= -_SAME_MOMENT_S

    def place(self, frame: Frame) -> Placement:
        """Place a frame by the pose that is nearest to it in time."""
        if self._name is None:
            return Placement(_UNTRACKED)
        if self._from_image:
            return self._calibrated(_without_spacing(frame.matrix))
        if not self._poses:
            return Placement(None, f"No pose has come from {self._name}. Check the tracker.")
        shared = shares_clock(self._poses[-1], frame)
        nearest = self._poses[-1]
        for pose in reversed(self._poses):
            lead = _lead(pose, frame, shared)
            if abs(lead) < abs(_lead(nearest, frame, shared)):
                nearest = pose
            if lead <= 0:
                break
        if not abs(_lead(nearest, frame, shared)) <= STALE_S:
            return Placement(None, "The tracker has lost the probe. Bring it back into the tracker's view.")
        if frame.arrival - nearest.arrival > _LONGEST_FRAME_DELAY_S and _moved(nearest, self._poses[-1]):
            return Placement(None, "Poses come seconds before their frames. Stamp both by one clock.")
        return self._calibrated(nearest.matrix if nearest.valid else None)

    def _calibrated(self, probe_to_world: Floats | None) -> Placement:
        if probe_to_world is None or not is_rigid(probe_to_world):
            return Placement(None, "The probe's pose is not valid. Bring it back into the tracker's view.")
        return Placement(probe_to_world @ self._calibration)


def shares_clock(pose: Pose, frame: Frame) -> bool:
    """Whether the pose's and the frame's timestamps come from one clock, and so can be compared."""
    skew = (pose.time - pose.arrival) - (frame.time - frame.arrival)
    allowed = _SAME_CLOCK_ON_ONE_LINK_S if pose.link == frame.link else _SAME_CLOCK_S
    return pose.time != 0 and frame.time != 0 and abs(skew) < allowed


def _lead(pose: Pose, frame: Frame, shared_clock: bool) -> float:
    """Return the seconds by which the pose is later than the frame."""
    return pose.time - frame.time if shared_clock else pose.arrival - frame.arrival


def _moved(before: Pose, after: Pose) -> bool:
    change = abs(after.matrix - before.matrix)
    return not (after.valid and change[:3, 3].max() <= _STILL_MM and change[:3, :3].max() <= _STILL_RADIANS)


def _without_spacing(index_to_world: Floats | None) -> Floats | None:
    """Return an image's matrix with unit axes, since scanners often send a dummy spacing."""
    if index_to_world is None or not is_affine(index_to_world):
        return None
    pose = np.array(index_to_world, dtype=float)
    pose[:3, :3] /= np.linalg.norm(pose[:3, :3], axis=0)
    return pose
