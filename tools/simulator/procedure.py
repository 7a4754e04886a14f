"""A whole simulated procedure: a hold and a core on each target, then a contrast bolus."""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from sonograde.adapters.site import Site
from sonograde.models.folder import PHANTOM_MODELS
from sonograde.streamer.events import Event, Mark, Target, Targets
from sonograde.tools.simulator.dce import Bolus, DceFaults
from sonograde.tools.simulator.dce_patient import DcePatient
from sonograde.tools.simulator.dce_scanner import DceScanner
from sonograde.tools.simulator.rf import Faults, Hold, RfScanner
from sonograde.tools.simulator.rf_patient import Lesion, RfPatient

BENIGN = "benign"
_CORE_S = 1.0
_BASELINE_S = 5.0


@dataclass(frozen=True)
class SimulatedTarget:
    """A target, and what a pathologist would find there."""

    name: str
    x_mm: float
    y_mm: float
    gleason: str
    radius_mm: float = 5.0
    tilt_deg: float = 0.0
    """The tilt of the plane that holds it. Only a tracked procedure has more than one plane."""


@dataclass(frozen=True)
class Procedure:
    """The plan of a simulated procedure, which gives its site settings and its events."""

    seed: int = 1
    """The patient's seed. The built-in models were trained only on patients with very large seeds."""
    spots: tuple[SimulatedTarget, ...] = (
        SimulatedTarget("T1", -13, 17, BENIGN),
        SimulatedTarget("T2", 1, 25, "3+4"),
        SimulatedTarget("T3", 13, 15, "4+4"),
    )
    rf: RfScanner = field(default_factory=RfScanner)
    dce: DceScanner = field(default_factory=lambda: DceScanner(320, 200, dual_panel=True))
    cores_a_target: int = 1
    aiming_s: float = 1.0
    hold_s: float = 8.0
    bolus_s: float = 130.0
    hold_faults: Callable[[int], Faults] = lambda number: Faults()
    bolus_faults: DceFaults = field(default_factory=DceFaults)

    def site(self, recordings: Path | None) -> Site:
        return Site(
            scanner="phantom",
            simulated=True,
            recordings=recordings or False,
            rf=self.rf.settings(model=PHANTOM_MODELS / "rf"),
            dce=self.dce.settings(model=PHANTOM_MODELS / "dce"),
        )

    @property
    def holds_end_s(self) -> float:
        return len(self.spots) * self.cores_a_target * (self.aiming_s + self.hold_s + _CORE_S)

    @property
    def bolus_tilt_deg(self) -> float:
        """The probe stays in the last target's plane for the bolus."""
        return self.spots[-1].tilt_deg if self.spots else 0.0

    def events(self, start: float) -> Iterator[Event]:
        spots = self.spots * self.cores_a_target
        yield self._targets(start)
        for number, spot in enumerate(spots):
            yield from self._hold(spot, number, start + number * self.holds_end_s / len(spots))
        lesions = self._patient(self.bolus_tilt_deg).lesions
        bolus = Bolus(
            DcePatient(self.seed, lesions), self.dce, injection_s=_BASELINE_S, faults=self.bolus_faults
        )
        injection = start + self.holds_end_s + _BASELINE_S
        frames = bolus.events(self.bolus_s, start + self.holds_end_s)
        yield from _with_mark(frames, Mark(arrival=injection, what="bolus", time=injection))

    def _targets(self, arrival: float) -> Event:
        targets = tuple(Target(spot.name, (spot.x_mm, spot.y_mm, 0)) for spot in self.spots)
        return Targets(arrival=arrival, targets=targets)

    def _patient(self, tilt_deg: float) -> RfPatient:
        """Return the tissue in the plane at this tilt."""
        cancers = (spot for spot in self.spots if spot.gleason != BENIGN)
        return RfPatient(self.seed, tuple(Lesion(s.x_mm, s.y_mm, s.gleason, s.radius_mm) for s in cancers))

    def _hold(self, spot: SimulatedTarget, number: int, start: float) -> Iterator[Event]:
        """Yield the events of one hold, in which the operator aims, holds still and fires."""
        fired_s, faults = self.aiming_s + self.hold_s, self.hold_faults(number)
        faults = replace(faults, moves=((0, self.aiming_s), *faults.moves), needles=((fired_s, spot.x_mm),))
        hold = Hold(self._patient(spot.tilt_deg), self.rf, number, faults=faults)
        frames = hold.events(fired_s + _CORE_S, start)
        return _with_mark(
            frames, Mark(arrival=start + fired_s, what="core", target=spot.name, time=start + fired_s)
        )


def _with_mark(frames: Iterator[Event], mark: Mark) -> Iterator[Event]:
    return heapq.merge([mark], frames, key=lambda event: event.arrival)
