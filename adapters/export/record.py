"""The 3-D record of a case: where its holds, its cores and its anatomy lie.

There are two sets of coordinates. The world is the tracker's, in which maps and cores are measured. The
patient's are those of the files that the anatomy came in, and the registration takes them to the world. Only
the patient's axes tell left from right and base from apex. Each core and hold is taken to them through the
registration of its own moment, since a new registration moves no tissue. Without one, the two are the same.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from sonograde.adapters.export.holds import Hold, HoldArchive
from sonograde.models.arrays import Floats
from sonograde.models.sampling import CORE_MM, MappedRegion, sextant, unsampled
from sonograde.models.suggestions import suspicious_regions
from sonograde.streamer.anatomy import CaseAnatomy, RegisteredAnatomy
from sonograde.streamer.events import Anatomy, Event, Pose, Resume, TargetEdit, Targets
from sonograde.streamer.method import Method
from sonograde.streamer.results import Core, Findings, Map, Point, Result, Scene
from sonograde.streamer.settings import Settings
from sonograde.streamer.targets import MOVED_MM, RefusedError, TargetList
from sonograde.streamer.transforms import apply


def centre_of(core: Core) -> Point | None:
    """Return a core's centre in the world or, where the needle's path is unknown, its target's."""
    return core.position_mm or core.target.position_mm


class SpatialRecord:
    """Is given a run's events through `follow` and its results through `take`, in their order.

    It keeps the holds of every case. All else is of the last case alone, since two patients share no space.
    """

    def __init__(self, site: Settings, methods: tuple[Method, ...]) -> None:
        self.site, self._methods = site, methods
        self.tracked = any(stream.pose for stream in site.streams.values())
        self.findings = Findings(case=1)
        self.holds: dict[int, HoldArchive] = {}
        """Each case's holds, by the case's number."""
        self._registration: Floats | None = None
        """The newest valid registration."""
        self._has_begun = False
        """Whether a result has named the case. Until then, the events are of the case that it will name."""
        self._clear()

    def follow(self, event: Event) -> None:
        """Apply an event to the anatomy and the registration, by the engine's own rules."""
        with suppress(RefusedError):
            match event:
                case Pose() if self.site.long_names.get(event.device, event.device) == self.site.registration:
                    self._targets.register(event)
                case Anatomy() if event.case in (None, self.findings.case):
                    self._anatomy.apply(event)
                case Targets() | TargetEdit() if event.case in (None, self.findings.case):
                    self._targets.apply(event)
                case Resume():
                    self._targets.restore(event.snapshot, 0.0)
                    self._anatomy.restore(event)
                    self._archive.finish()
                case _:
                    return
        if (to_world := self._targets.to_world) is not None:
            self._registration = to_world

    def take(self, result: Result) -> None:
        if isinstance(result, Scene | Findings):
            if result.case != self.findings.case:
                self.findings = Findings(case=result.case)
                if self._has_begun:
                    self._clear()
            self._has_begun = True
        if isinstance(result, Findings):
            self.findings = result
            for core in result.cores:
                self._core_registrations.setdefault(core.id, self._registration)
        self._archive.take(result, self._registration, self._anatomy.gland)

    @property
    def anatomy(self) -> RegisteredAnatomy:
        """The gland and the lesions, in the patient's coordinates."""
        return self._anatomy.placed_by(np.eye(4))

    @property
    def is_placed(self) -> bool:
        """Whether the cores and the holds have a place in the patient."""
        return self.tracked and self._registration is not None

    def core_ends(self, core: Core) -> Floats | None:
        """Return a core's shallow and deep end, (2, 3) in the patient. Without a direction they coincide."""
        centre = centre_of(core)
        if centre is None or not self.is_placed:
            return None
        half = np.multiply(core.direction or (0, 0, 0), CORE_MM / 2)
        return self.in_patient(
            np.array([centre - half, centre + half]), self._core_registrations.get(core.id)
        )

    def sextant(self, core: Core) -> str | None:
        """Name the sextant of a core's centre, if it has a place and there is a gland."""
        ends = self.core_ends(core)
        return None if ends is None else self.sextant_at(ends.mean(axis=0))

    def sextant_at(self, patient_mm: Floats) -> str | None:
        gland = self.anatomy.gland
        return sextant(patient_mm, gland.vertices_mm) if gland else None

    def in_patient(self, world_mm: ArrayLike, registration: Floats | None = None) -> Floats:
        """Take (..., 3) from the world to the patient, by the given registration or else by the last."""
        matrix = self._registration if registration is None else registration
        assert matrix is not None
        return apply(np.linalg.inv(matrix), world_mm)

    def main_maps(self, method: Method) -> Iterator[tuple[Hold, Map]]:
        """Yield each hold of a method with its main map, reading one at a time."""
        for hold in self._archive.finish():
            if method.main_map in hold.stored:
                yield hold, self._archive.map_of(hold, method.main_map)

    def malignancy_maps(self) -> Iterator[tuple[Hold, Map]]:
        """Yield every hold and bolus that has a map of the probability of cancer."""
        for method in self._methods:
            if method.main_map == f"{method.name}.malignancy":
                yield from self.main_maps(method)

    def unsampled_regions(self) -> list[list[MappedRegion]]:
        """Return the suspicious regions that no core passed through, each as the maps that showed it."""
        if not self.is_placed:
            return []
        regions = []
        for hold, each in self.malignancy_maps():
            for region in suspicious_regions(each.pixels, each.index_to_world):
                regions.append(
                    MappedRegion(
                        points_mm=self.in_patient(region.pixels_mm, hold.registration),
                        centre_mm=self.in_patient(region.position_mm, hold.registration),
                        area_mm2=region.size,
                        score=region.score,
                        source=hold.method.title,
                    )
                )
        cores = [ends for core in self.findings.cores if (ends := self.core_ends(core)) is not None]
        return unsampled(regions, np.reshape(cores, (-1, 2, 3)))

    def caveats(self) -> list[str]:
        """Return a sentence for each thing that the record cannot give, or that its reader must know."""
        if not self.tracked:
            return [
                "The probe was not tracked, so places are in the image plane, which may differ from hold to "
                "hold. There is no volume, no view of the gland and no sextant, and it is not known which "
                "suspicious regions were sampled."
            ]
        notes, cores = [], self.findings.cores
        if not self.is_placed:
            notes.append(
                f"The registration {self.site.registration} never came, so nothing has a place in the gland. "
                "There is no view of the gland and no sextant."
            )
        elif self.anatomy.gland is None:
            notes.append("No gland was loaded, so there is no outline of it, and no core has a sextant.")
        if unplaced := [core for core in cores if centre_of(core) is None]:
            notes.append(f"No place is known for {_numbered(unplaced)}.")
        if pathless := [core for core in cores if centre_of(core) and not core.direction]:
            notes.append(
                f"The needle's path is unknown for {_numbered(pathless)}, so the target's position stands in."
            )
        if (moved_mm := self._registration_change_mm()) > MOVED_MM:
            notes.append(
                f"The registration changed by up to {moved_mm:.0f} mm. Sextants and views use the one of "
                "each core's and hold's own moment. Positions and volumes stay where the tracker saw them."
            )
        if len([archive for archive in self.holds.values() if archive.finish()]) > 1:
            notes.append(f"There are several cases. The 3-D record is of case {self.findings.case} alone.")
        return notes

    @property
    def _archive(self) -> HoldArchive:
        if self.findings.case not in self.holds:
            self.holds[self.findings.case] = HoldArchive(self._methods)
        return self.holds[self.findings.case]

    def _clear(self) -> None:
        """Forget all that belongs to one patient, besides the holds."""
        self._targets = TargetList(self.site.registration)
        self._anatomy = CaseAnatomy(self._targets)
        self._registration = self._targets.to_world
        self._core_registrations: dict[int, Floats | None] = {}
        """The registration as each core was marked, by the core's id."""

    def _registration_change_mm(self) -> float:
        """Return the furthest that the last registration would move a core or a hold from its own place."""
        if not self.is_placed:
            return 0.0
        places = [(centre_of(core), self._core_registrations.get(core.id)) for core in self.findings.cores]
        for hold, each in self.malignancy_maps():
            rows, columns = each.pixels.shape
            places.append((tuple(apply(each.index_to_world, (columns / 2, rows / 2, 0))), hold.registration))
        shifts = (self.in_patient(place, then) - self.in_patient(place) for place, then in places if place)
        return max((float(np.linalg.norm(shift)) for shift in shifts), default=0.0)


def _numbered(cores: list[Core]) -> str:
    return f"core{'s' * (len(cores) > 1)} {', '.join(str(core.number) for core in cores)}"
