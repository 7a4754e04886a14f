"""The demo's procedure: a tracked probe is brought to each MRI lesion of a gland in turn.

The probe tilts about the centre of its fan. At no tilt it shows the middle plane of the gland.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from sonograde.adapters.site import Site
from sonograde.models.anatomy import Surface
from sonograde.models.arrays import Floats
from sonograde.streamer import events
from sonograde.streamer.events import Anatomy, CaseLabel, Event, Frame, Point, Pose
from sonograde.streamer.transforms import apply
from sonograde.tools.simulator.dce_patient import GLAND_CENTRE_MM, GLAND_RADII_MM
from sonograde.tools.simulator.procedure import BENIGN, Procedure, SimulatedTarget
from sonograde.tools.simulator.rf import FAN
from sonograde.tools.simulator.rf_patient import Lesion, RfPatient

POSE = "ProbeToReference"
MISSED = SimulatedTarget("Missed", -2, 27, "4+3", radius_mm=4.5)
"""A cancer that the MRI does not show, so that only the ultrasound can suggest it."""
_MIDDLE_TO_RAS = np.diag([-1.0, 1.0, -1.0, 1.0])
"""The middle plane is transverse, with the patient's left towards +x and the rectum at the probe."""
_GLAND_HALF_LENGTH_MM = 20.0
_FIRST_TILT_DEG = -20.0


@dataclass(frozen=True)
class FusionProcedure(Procedure):
    """A procedure whose targets are MRI lesions in several planes. The bolus is in the last target's."""

    spots: tuple[SimulatedTarget, ...] = (
        SimulatedTarget("T1", -13, 17, BENIGN, radius_mm=4),
        SimulatedTarget("T2", 1, 25, "3+4", tilt_deg=20),
        SimulatedTarget("T3", 13, 15, "4+4"),
    )
    aiming_s: float = 4.0

    def site(self, recordings: Path | None) -> Site:
        site, tracked = (
            super().site(recordings),
            {"pose": POSE, "calibration": tuple(np.eye(4).ravel().tolist())},
        )
        return site.model_copy(
            update={name: stream.model_copy(update=tracked) for name, stream in site.streams.items()}
        )

    def events(self, start: float) -> Iterator[Event]:
        yield CaseLabel(arrival=start, label="Demo")
        for event in super().events(start):
            if isinstance(event, Frame):
                matrix = plane_to_world(self._tilt_deg(event.arrival - start))
                yield Pose(arrival=event.arrival, device=POSE, time=event.time, matrix=matrix)
            yield event

    def _targets(self, arrival: float) -> Event:
        gland = _ellipsoid((*GLAND_CENTRE_MM, 0), (*GLAND_RADII_MM, _GLAND_HALF_LENGTH_MM), subdivisions=3)
        lesions = tuple(
            events.Lesion(spot.name, _ellipsoid(centre_mm(spot), (spot.radius_mm,) * 3), "intermediate")
            for spot in self.spots
        )
        return Anatomy(arrival=arrival, gland=gland.transformed(_MIDDLE_TO_RAS), lesions=lesions)

    def _patient(self, tilt_deg: float) -> RfPatient:
        """Return the plane at this tilt. Each cancer is a ball, which the plane cuts in a disc or misses."""
        discs = []
        for spot in (*self.spots, MISSED):
            x, y, away = apply(np.linalg.inv(plane_to_world(tilt_deg)), centre_mm(spot)).tolist()
            if spot.gleason != BENIGN and abs(away) < spot.radius_mm:
                discs.append(Lesion(x, y, spot.gleason, math.sqrt(spot.radius_mm**2 - away**2)))
        return RfPatient(self.seed, tuple(discs))

    def _tilt_deg(self, time_s: float) -> float:
        """Return the probe's tilt. It turns evenly to each hold's plane while the operator aims."""
        tilts = [_FIRST_TILT_DEG, *(spot.tilt_deg for spot in self.spots * self.cores_a_target)]
        starts_s = np.linspace(0, self.holds_end_s, len(tilts))[:-1]
        times_s = np.column_stack([starts_s, starts_s + self.aiming_s]).ravel()
        return float(np.interp(time_s, times_s, np.repeat(tilts, 2)[1:-1]))


def plane_to_world(tilt_deg: float) -> Floats:
    """Return the (4, 4) pose of the image plane at a tilt."""
    pose, pivot_mm = np.eye(4), np.array([0, -FAN.radius_mm[0], 0])
    pose[:3, :3] = Rotation.from_euler("x", tilt_deg, degrees=True).as_matrix()
    pose[:3, 3] = pivot_mm - pose[:3, :3] @ pivot_mm
    return _MIDDLE_TO_RAS @ pose


def centre_mm(spot: SimulatedTarget) -> Point:
    """Return a spot's place in the world."""
    x, y, z = apply(plane_to_world(spot.tilt_deg), (spot.x_mm, spot.y_mm, 0)).tolist()
    return x, y, z


def _ellipsoid(centre: Point, radii_mm: Point, subdivisions: int = 2) -> Surface:
    from trimesh.creation import icosphere  # slow to import

    ball = icosphere(subdivisions)
    return Surface(np.asarray(ball.vertices) * radii_mm + centre, np.asarray(ball.faces))
