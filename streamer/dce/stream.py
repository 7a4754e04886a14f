"""The live contrast stream, which takes frames and gives perfusion readings and map jobs.

`models.dce` does the signal processing: it cuts each frame into cells, screens it and averages it into a bin.
This module passes the bins to the state machine in `states`, and decides what may be shown. `bolus` has the
open bolus analysed, and `readings` and `maps` turn its snapshots into results.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from sonograde.models.dce.analysis import RejectedBolus
from sonograde.models.dce.bolus import NO_BASELINE, next_refresh_s
from sonograde.models.dce.config import CONFIG
from sonograde.models.dce.fan import FanMask
from sonograde.models.dce.frames import Binner, FrameScreening, PanelFrame
from sonograde.models.dce.model import DceModel
from sonograde.models.dce.screen import PanelLayout, ScreenSettings, UnusableFrameError
from sonograde.models.dce.targets import NO_MODEL, PASSING
from sonograde.models.errors import InputError
from sonograde.streamer.dce import readings
from sonograde.streamer.dce.bolus import BolusSnapshot
from sonograde.streamer.dce.maps import MODEL_MAPS, PARAMETER_MAPS, PICTURE, ContrastMapJobs, PanelPicture
from sonograde.streamer.dce.states import BolusDetector
from sonograde.streamer.events import Frame, Point
from sonograde.streamer.limits import MAX_TARGETS
from sonograde.streamer.results import BolusStatus, Curve, Perfusion, PlacedTarget
from sonograde.streamer.settings import DceSettings
from sonograde.streamer.stream import Condition, MapJob, PlacedFrame, RegionReader, Stream

_UNUSABLE_S = 1.0
"""The operator is told when no frame has been of use for this long."""
_UNCHANGING_S = 30.0
"""The operator is told when the picture has not changed for this long."""
_FINAL_MAPS_S = 1.0
"""Maps that become final just as they stop being valid are still sent for this long, so that they can be
recorded."""
_WASH_OUT_S = 120.0
"""For this long after a bolus or its mark, contrast frames are worth recording whatever they show."""
_FINAL_READINGS = 8
"""At most this many final readings are made in one frame. Provisional readings cost more, so only one is
made. The other targets wait for a later frame."""
_QUICK_FRAMES_S = 0.3 * CONFIG.bin_s
"""Frames that come closer together than this each do one task, so that RF grades never wait long. The tasks
are closing a bin, refreshing the bolus and reading a target."""

_FROZEN = Condition("no_signal", "The contrast picture is frozen. Unfreeze the scanner.", no_tissue=True)
_UNCHANGING = Condition("bad_signal", "The contrast picture does not change. Check the probe and the mode.")
_NO_BASELINE = Condition("bad_signal", NO_BASELINE)
_NEVER_ARRIVED = Condition(
    "bad_signal",
    f"No contrast arrived within {CONFIG.overdue_s:.0f} s of the injection. "
    "Check the line and the scanner's mode.",
)
_INTERRUPTED = "The bolus was interrupted before its first pass was over. Hold the plane, and inject again."
_JUMPED = Condition("bad_signal", "The picture's brightness has jumped. Keep the gain and the plane.")
_OFF_PLANE = Condition("out_of_plane", "The probe has left the bolus's plane.")
_ZOOMED = Condition("bad_signal", "The picture's scale has changed. Restore the scanner's depth and zoom.")
_SLID = Condition("out_of_plane", "The picture has slid from where the bolus was measured. Move it back.")
_PASSING = Condition("filling", PASSING)
_WAITING = "Waiting for contrast. Hold the probe still."


class DceStream(Stream):
    """The contrast stream of one case. `streamer.stream.Stream` says what the engine asks of it."""

    def __init__(self, settings: DceSettings, model: DceModel | None) -> None:
        self._screen = screen_of(settings)
        if model and not model.beats_chance:
            raise InputError(
                "The contrast model found cancer no better than chance in held-out patients, or holds no "
                "proof that it did, so it gives no scores. Leave out [dce] `model`, check the labels, and "
                "train again with more patients."
            )
        self.model = model
        self._tracked = settings.pose is not None
        self._layout: PanelLayout | None = None
        self._fans: list[FanMask] = []
        self._screening = FrameScreening(self._screen.db_per_grey)
        self._binner = Binner(self._screen.db_per_grey)
        self._detector = BolusDetector()
        self._readings = readings.PerfusionReadings(
            self._tracked, verified=self._tracked or bool(settings.bmode_crop)
        )
        self._placed: PlacedFrame | None = None
        self._now_s = 0.0
        """The stream's clock, run on by arrival times since the last frame. Before any, the arrival time."""
        self._used_s = self._refresh_s = -math.inf
        self._early_mark_time: float | None = None
        self._fault: Condition | None = None
        """Why the newest frame could not be used, or why there is none."""
        self._stopped = self._file_ended = False
        self._pose_off_plane = False
        """Whether the newest pose is out of the bolus's plane."""
        self._shown: BolusSnapshot | None = None
        self._final_maps_until_s = -math.inf
        self._blankings = 0
        """How often the shown maps have been withdrawn. They must be sent again after each time."""
        self._picture: PanelPicture | None = None
        self._jobs = ContrastMapJobs()
        self._frames_are_quick = self._frame_has_had_task = False
        """See `_QUICK_FRAMES_S`."""

    @property
    def bubbles(self) -> bool:
        """Whether contrast arrived so recently that it is still circulating."""
        return self._placed is not None and self._placed.clock_s - self._detector.arrival_s < CONFIG.window_s

    @property
    def shows_tissue(self) -> bool:
        """Whether the newest frame is known to show a patient. Noise and a baseline look alike."""
        plane, running = self._detector.plane, self._detector.state == "running"
        return not self._fault and ((running and not self._off_plane) or bool(plane and plane.shows_anatomy))

    @property
    def bolus(self) -> BolusStatus:
        return self._detector.status

    @property
    def condition(self) -> Condition:
        detector, bolus = self._detector, self._detector.bolus
        if self._fault:
            return self._fault
        if detector.is_open and bolus:
            condition, progress = self._open_condition(), _in_steps(bolus.collector.progress(self._now_s))
            return Condition(condition.status, condition.reason, progress)
        if self._now_s - self._screening.changed_s > _UNCHANGING_S:
            return _UNCHANGING
        if detector.state == "waiting":
            return Condition("filling", _WAITING, _in_steps((self.bolus.elapsed_s or 0.0) / CONFIG.window_s))
        if detector.state == "never_arrived":
            return _NEVER_ARRIVED
        if bolus is None or bolus.number != detector.number:
            return (
                _NO_BASELINE
                if detector.state == "interrupted" and self.bubbles
                else Condition("filling", _WAITING)
            )
        if bolus.collector.plane.zoomed:
            return _ZOOMED
        if detector.state == "interrupted":
            return Condition("bad_signal", _INTERRUPTED)
        if self._off_plane:
            return Condition("filling", _WAITING)
        if bolus.snapshot and isinstance(bolus.snapshot.measurement, RejectedBolus):
            return Condition("bad_signal", bolus.snapshot.measurement.reason)
        if self._slid:
            return _SLID
        return Condition("ok", progress=1.0) if self.model else Condition("no_model", NO_MODEL, 1.0)

    def shows_no_tissue(self, examined: bool, since_contrast_s: float) -> bool:
        return examined and not self.shows_tissue and since_contrast_s > _WASH_OUT_S

    def change_model(self, model: DceModel) -> bool:
        """A bolus's parameters do not depend on the model, so the bolus goes on."""
        self.model = model
        return True

    def pass_time(self, arrival: float) -> None:
        """Take the arrival time of the case's newest event, which keeps the timers going without frames."""
        if self._placed is None:
            self._advance(arrival)
        elif self._stopped:
            self._advance(self._placed.clock_s + arrival - self._placed.frame.arrival)

    def mark_bolus(self, time: float | None) -> None:
        """`time` is on the scanner's clock. Without one, or with one from another clock, it is now."""
        if self._placed is None:
            self._early_mark_time = time
        self._detector.mark(self._on_own_clock(time, self._now_s))
        self._advance(self._now_s)

    def forget_bolus(self) -> None:
        """Drop a finished bolus, whose patient may have left. Targets keep their final readings."""
        if not self._detector.is_open:
            self._detector.bolus = self._shown = None
            self._detector.off_plane = self._pose_off_plane = False

    def number_boluses_from(self, first: int) -> None:
        """Give the next bolus this number, in a case that has had boluses before this stream."""
        self._detector.number = first - 1

    def take(self, placed: PlacedFrame) -> str | None:
        detector, earlier = self._detector, self._placed
        interval_s = min(placed.clock_s - earlier.clock_s, CONFIG.bin_s) if earlier else CONFIG.bin_s
        self._placed, self._stopped = placed, False
        self._frames_are_quick, self._frame_has_had_task = interval_s < _QUICK_FRAMES_S, False
        if earlier is None and detector.injected_s is not None:
            marked_s = placed.clock_s + detector.injected_s - placed.frame.arrival
            detector.injected_s = self._on_own_clock(self._early_mark_time, marked_s)
        if self._binner.is_full(placed.clock_s):
            self._close_bin()
        try:
            dropped = self._use(placed)
        except UnusableFrameError as error:
            self._fault, dropped = Condition("bad_signal", str(error)), error.counted_as
        self._advance(placed.clock_s)
        if (
            detector.is_open
            and detector.bolus
            and placed.clock_s + 1.5 * interval_s >= detector.bolus.collector.end_s
        ):
            self._close_bin()
            detector.count_to(detector.bolus.collector.end_s)
            detector.close()
        if placed.clock_s >= self._refresh_s and not self._busy:
            self._refresh_s = next_refresh_s(self._refresh_s, placed.clock_s)
            if detector.state == "running" and detector.bolus:
                detector.bolus.refresh()
                self._frame_has_had_task = True
        self._choose_shown()
        return dropped

    def interrupt(self, condition: Condition) -> None:
        self._close_bin()
        self._fault, self._stopped, self._picture = condition, True, None
        if self._detector.bolus and self._detector.bolus.collector.has_enough:
            self._detector.close()
        self._detector.pause()
        self._choose_shown()

    def end(self) -> None:
        self._close_bin()
        self._detector.close()
        self._stopped = self._file_ended = True
        self._choose_shown()

    def readings(self, targets: Sequence[PlacedTarget]) -> Sequence[Perfusion]:
        bolus, in_view = self._detector.bolus, not (self._fault or self._off_plane)
        if bolus and bolus.snapshot and bolus.snapshot.final:
            most = MAX_TARGETS if self._stopped or not in_view else _FINAL_READINGS
            source = readings.ReadingInput(bolus.snapshot, self.model, self._map_is_in_place(), most)
        else:
            source = readings.ReadingInput(self._shown, self.model, in_view, 0 if self._busy else 1)
        time = self._placed.time if self._placed else None
        return self._readings.update(targets, source, self.condition, self.bolus, time)

    def curve_at(self, world_mm: Point) -> Curve | None:
        return readings.curve_at(self._shown, world_mm) if self._shown else None

    def region_reader(self) -> RegionReader | None:
        return partial(readings.region_curve, self._shown) if self._shown else None

    def showing(self) -> Mapping[str, int]:
        names = {PICTURE: 0} if self._picture else {}
        if snapshot := self._mapped():
            names |= dict.fromkeys(PARAMETER_MAPS, snapshot.number)
            if self.model:
                names |= dict.fromkeys(MODEL_MAPS, hash((snapshot.number, self.model.identity)))
        return names

    def job(self) -> MapJob | None:
        return self._jobs.newest(self._picture, self._mapped(), self.model, self._blankings)

    @property
    def _off_plane(self) -> bool:
        return self._detector.off_plane or self._pose_off_plane

    @property
    def _slid(self) -> bool:
        """Whether the tissue has slid from under untracked maps, which lie on the picture and not in the
        world."""
        return (
            not self._tracked and self._detector.bolus is not None and self._detector.bolus.collector.has_slid
        )

    @property
    def _busy(self) -> bool:
        return self._frames_are_quick and self._frame_has_had_task and not self._stopped

    def _open_condition(self) -> Condition:
        bolus = self._detector.bolus
        if self._off_plane:
            return _ZOOMED if bolus and bolus.collector.plane.zoomed else _OFF_PLANE
        if bolus and bolus.snapshot and isinstance(bolus.snapshot.measurement, RejectedBolus):
            return Condition("bad_signal", bolus.snapshot.measurement.reason)
        return _SLID if self._slid else _PASSING

    def _on_own_clock(self, time: float | None, otherwise_s: float) -> float:
        placed = self._placed
        if placed is None or time is None or abs(time - placed.time) > CONFIG.window_s:
            return otherwise_s
        return placed.clock_s + time - placed.time

    def _advance(self, now_s: float) -> None:
        self._now_s = now_s
        self._detector.pass_time(now_s, in_view=not (self._fault or self._off_plane))
        self._choose_shown()

    def _use(self, placed: PlacedFrame) -> str | None:
        """Screen a frame and add it to the open bin. Returns the reason if it is dropped."""
        if self._layout is None or self._layout.frame_shape != placed.frame.pixels.shape[:2]:
            self._change_layout(PanelLayout(self._screen, *placed.frame.pixels.shape[:2]))
        assert self._layout
        layout, pose, detector = self._layout, placed.plane_to_world, self._detector
        contrast, pictures = layout.panels(placed.frame.pixels)
        if pose is None:
            self._fault, self._picture = Condition("tracking_lost", placed.tracking_problem), None
            return "tracking_lost"
        cells = [layout.cells(picture) for picture in pictures]
        if fault := self._screening.fault(cells[0], placed.clock_s, detector.is_open):
            if placed.clock_s - self._used_s > _UNUSABLE_S:
                self._fault = _FROZEN if fault == "repeated" else _JUMPED
            return fault
        self._fault, self._used_s = None, placed.clock_s
        self._fans = self._fans or [FanMask(layout, picture) for picture in pictures]
        fan = self._fans[-1] if 2 * self._fans[-1].pixel_count > self._fans[0].pixel_count else self._fans[0]
        self._picture = PanelPicture(pictures[-1], fan.changes, placed.time, pose @ layout.pixel_to_plane)
        pose_off_plane = (
            self._tracked
            and detector.bolus is not None
            and detector.bolus.collector.plane.pose_motion(pose)[1] > 1
        )
        if pose_off_plane != self._pose_off_plane:
            self._close_bin()
            self._pose_off_plane = pose_off_plane
        self._binner.add(
            PanelFrame(
                clock_s=placed.clock_s,
                time=placed.time,
                plane_to_world=pose,
                contrast=contrast,
                pictures=pictures,
                cells=cells,
            )
        )
        return "out_of_plane" if detector.is_open and self._off_plane else None

    def _change_layout(self, layout: PanelLayout) -> None:
        """Start afresh, because nothing that was learned from frames of another size holds for these."""
        self._close_bin()
        self._detector.close()
        self._detector.off_plane = self._detector.bolus is not None
        self._layout, self._fans, self._picture = layout, [], None
        self._screening = FrameScreening(self._screen.db_per_grey)

    def _close_bin(self) -> None:
        newest = self._binner.close()
        if newest and self._layout:
            earlier, self._frame_has_had_task = self._detector.bolus, True
            self._detector.take(newest, self._layout, self._fans)
            self._pose_off_plane &= self._detector.bolus is earlier

    def _map_is_in_place(self) -> bool:
        """Return whether a final map's place is known: in the world, or on a picture that only stopped."""
        if self._tracked:
            return True
        return not (self._off_plane or self._slid) and (not self._fault or self._fault.status == "no_signal")

    def _choose_shown(self) -> None:
        """Decide whether the bolus's newest snapshot may be shown."""
        snapshot = self._detector.bolus.snapshot if self._detector.bolus else None
        if snapshot and snapshot.final:
            if self._shown and not self._shown.final:
                self._final_maps_until_s = self._now_s + _FINAL_MAPS_S
            shown = self._map_is_in_place() or self._file_ended or self._now_s < self._final_maps_until_s
        else:
            shown = self._detector.state == "running" and not self._slid
        self._blankings += self._shown is not None and not shown
        self._shown = snapshot if shown else None

    def _mapped(self) -> BolusSnapshot | None:
        return (
            None if self._shown is None or isinstance(self._shown.measurement, RejectedBolus) else self._shown
        )


def screen_of(settings: DceSettings) -> ScreenSettings:
    """Return how the site's scanner draws its contrast picture. Raises InputError if a setting is missing."""
    if settings.spacing_mm is None:
        raise InputError("The contrast frames' scale is unknown. Add `spacing_mm` to [dce] in the site file.")
    if settings.dynamic_range_db is None:
        raise InputError(
            "The contrast frames' dynamic range is unknown. Add `dynamic_range_db` to [dce] in the site "
            "file: the scanner shows it on its screen."
        )
    return ScreenSettings(
        spacing_mm=settings.spacing_mm,
        dynamic_range_db=settings.dynamic_range_db,
        crop=settings.crop,
        bmode_crop=settings.bmode_crop,
        origin_px=settings.origin_px,
        flip=settings.flip,
    )


def warm(settings: DceSettings, model: DceModel | None) -> None:
    """Run a tiny colour bolus, which reaches every kernel."""
    stream = DceStream(DceSettings(spacing_mm=0.5, dynamic_range_db=40), model)
    times = np.arange(0, 44, 2 * CONFIG.bin_s)
    levels = 40 + 100 * np.exp(-(np.log(times / 12 + 1e-3) ** 2) * 3)
    texture = np.random.default_rng(0).integers(0, 40, (20, 20, 1))
    for time, level in zip(times.tolist(), levels.tolist(), strict=True):
        pixels = np.repeat(level + texture, 3, axis=2).astype(np.uint8)
        frame = Frame(arrival=time, device=settings.device, time=time, pixels=pixels)
        stream.take(
            PlacedFrame(
                frame=frame, time=time, clock_s=time, stamped=True, stepped=False, plane_to_world=np.eye(4)
            )
        )
    stream.end()
    if job := stream.job():
        job.run()


def _in_steps(progress: float) -> float:
    """Round progress up to a whole refresh, so that a waiting reading is not published with every frame."""
    steps = CONFIG.window_s / CONFIG.refresh_s
    return min(max(math.ceil(progress * steps) / steps, 0.0), 1.0)
