"""Where the image plane was when a frame was taken."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sonograde.models.arrays import Floats
from sonograde.streamer.events import Frame, Pose
from sonograde.streamer.senders import REMEMBERED_S, PoseSenders, is_still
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
        self._senders = PoseSenders()
        self._by_link: dict[str, deque[Pose]] = {}
        """Each link's poses are kept apart, since two links may carry one tracker with different delays."""
        self._newest_link = ""

    def add(self, pose: Pose) -> None:
        self._senders.add(pose)
        if pose.link not in self._by_link:
            self._by_link = {
                link: poses
                for link, poses in self._by_link.items()
                if poses and pose.arrival - poses[-1].arrival < REMEMBERED_S
            }
            self._by_link[pose.link] = deque(maxlen=512)
        poses, self._newest_link = self._by_link[pose.link], pose.link
        if poses and pose.time != 0:
            if pose.time == poses[-1].time:  # a tracker that has hung repeats itself, and is no fresher
                pose = replace(pose, arrival=poses.pop().arrival)
            elif pose.time < poses[-1].time:
                poses.clear()
        poses.append(pose)

    def clock_stepped_back(self, frame: Frame) -> None:
        """Forget the poses from before the step, which would pair with the wrong frames."""
        for poses in self._by_link.values():
            if poses and poses[-1].time > frame.time + STALE_S:
                poses.clear()

    def has_caught_up(self, frame: Frame) -> bool:
        """Return False while a better pose for this frame may be on its way."""
        if self._name is None or self._from_image:
            return True
        if not (poses := self._poses_for(frame)):
            return False
        return _lead(poses[-1], frame, shares_clock(poses[-1], frame)) >= -_SAME_MOMENT_S

    def place(self, frame: Frame) -> Placement:
        """Place a frame by the pose that is nearest to it in time."""
        if self._name is None:
            return Placement(_UNTRACKED)
        if self._from_image:
            return self._calibrated(_without_spacing(frame.matrix))
        if clash := self._senders.clash(frame.arrival):
            return Placement(None, clash)
        if not (poses := self._poses_for(frame)):
            return Placement(None, f"No pose has come from {self._name}. Check the tracker.")
        shared = shares_clock(poses[-1], frame)
        nearest = poses[-1]
        for pose in reversed(poses):
            lead = _lead(pose, frame, shared)
            if abs(lead) < abs(_lead(nearest, frame, shared)):
                nearest = pose
            if lead <= 0:
                break
        if not abs(_lead(nearest, frame, shared)) <= STALE_S:
            return Placement(None, "The tracker has lost the probe. Bring it back into the tracker's view.")
        if frame.arrival - nearest.arrival > _LONGEST_FRAME_DELAY_S and not is_still(nearest, poses[-1]):
            return Placement(None, "Poses come seconds before their frames. Stamp both by one clock.")
        return self._calibrated(nearest.matrix if nearest.valid else None)

    def _poses_for(self, frame: Frame) -> Sequence[Pose]:
        """Return the poses of the frame's own link while it sends any, or else those of the newest link."""
        own = self._by_link.get(frame.link)
        if own and frame.arrival - own[-1].arrival <= STALE_S:
            return own
        return self._by_link.get(self._newest_link, ())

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


def _without_spacing(index_to_world: Floats | None) -> Floats | None:
    """Return an image's matrix with unit axes, since scanners often send a dummy spacing."""
    if index_to_world is None or not is_affine(index_to_world):
        return None
    pose = np.array(index_to_world, dtype=float)
    pose[:3, :3] /= np.linalg.norm(pose[:3, :3], axis=0)
    return pose
