"""The contrast stream: frames in, perfusion readings and map jobs out.

A frame is reduced to cells (panel), screened (screening) and averaged into a bin (bins). Each bin is located
in its plane (view) and given to the bolus that is under way (watch, states, bolus). `models.dce.analysis`
takes the bolus's cine to its maps, from which the targets are read (readings, maps).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from sonograde.models.dce.analysis import Unexplained
from sonograde.models.dce.model import DceModel
from sonograde.models.dce.parameters import BIN_S, WINDOW_S
from sonograde.models.errors import InputError
from sonograde.streamer.dce import readings
from sonograde.streamer.dce.bins import Binner
from sonograde.streamer.dce.bolus import Snapshot
from sonograde.streamer.dce.fan import Fan
from sonograde.streamer.dce.maps import MODEL_MAPS, PARAMETER_MAPS, PICTURE, Jobs, Picture
from sonograde.streamer.dce.panel import Layout, UnusableFrameError, calibration
from sonograde.streamer.dce.screening import Screening
from sonograde.streamer.dce.watch import OVERDUE_S, BolusWatch
from sonograde.streamer.events import Frame, Point
from sonograde.streamer.limits import MAX_TARGETS
from sonograde.streamer.results import BolusStatus, Curve, Perfusion, PlacedTarget
from sonograde.streamer.settings import DceSettings
from sonograde.streamer.stream import Condition, MapJob, PlacedFrame, Stream

_REFRESH_S = 0.5
_UNUSABLE_S, _UNCHANGING_S = 1.0, 30.0
"""The operator is told when no frame has been of use, or the picture has not changed, for so long."""
_HAND_OVER_S = 1.0
"""Maps that become final as they stop being true still go out for this long, so that they can be kept.
So they do at a file's end."""
_WASH_OUT_S = 120.0
"""For this long after a bolus or its mark, contrast frames are worth recording whatever they show."""
_FINAL_READINGS = 8
"""Final readings that are made for one frame. Provisional ones cost more, and get one."""
_QUICK_FRAMES_S = 0.3 * BIN_S
"""A quicker frame does one task, so that RF grades never wait long: it closes a bin, refreshes, or reads."""

_FROZEN = Condition("no_signal", "The contrast picture is frozen. Unfreeze the scanner.", no_tissue=True)
_UNCHANGING = Condition("bad_signal", "The contrast picture does not change. Check the probe and the mode.")
_NO_BASELINE = Condition(
    "bad_signal", "The contrast came before a baseline was seen. Hold the plane from before the injection."
)
_NEVER_ARRIVED = Condition(
    "bad_signal",
    f"No contrast arrived within {OVERDUE_S:.0f} s of the injection. Check the line and the scanner's mode.",
)
_INTERRUPTED = "The bolus was interrupted before its first pass was over. Hold the plane, and inject again."
_JUMPED = Condition("bad_signal", "The picture's brightness has jumped. Keep the gain and the plane.")
_AWAY = Condition("out_of_plane", "The probe has left the bolus's plane.")
_ZOOMED = Condition("bad_signal", "The picture's scale has changed. Restore the scanner's depth and zoom.")
_SLID = Condition("out_of_plane", "The picture has slid from where the bolus was measured. Move it back.")
_WAITING = "Waiting for contrast. Hold the probe still."


class DceStream(Stream):
    def __init__(self, settings: DceSettings, model: DceModel | None) -> None:
        _, self._db_per_grey = calibration(settings)
        if model and not model.beats_chance:
            raise InputError(
                "The contrast model found cancer no better than chance in held-out patients, or holds no "
                "proof that it did, so it gives no scores. Leave out [dce] `model`, check the labels, and "
                "train again with more patients."
            )
        self.model = model
        self._settings, self._tracked = settings, settings.pose is not None
        self._layout: Layout | None = None
        self._fans: list[Fan] = []
        self._screening, self._binner = Screening(self._db_per_grey), Binner(self._db_per_grey)
        self._watch = BolusWatch()
        self._readings = readings.Readings(self._tracked, verified=self._tracked or bool(settings.bmode_crop))
        self._shot: PlacedFrame | None = None
        self._arrival = 0.0
        self._now_s = 0.0
        """The stream's clock, run on by arrival times since the last frame. Before any, the arrival time."""
        self._used_s = self._refresh_s = -math.inf
        self._early_mark_time: float | None = None
        self._trouble: Condition | None = None
        """Why the newest frame could not be used, or why there is none."""
        self._stopped = self._file_ended = False
        self._strayed = False
        """The newest pose is out of the bolus's plane."""
        self._shown: Snapshot | None = None
        self._hand_over_s = -math.inf
        self._blankings = 0
        self._picture: Picture | None = None
        self._jobs = Jobs()
        self._quick = self._has_had_task = False

    @property
    def bubbles(self) -> bool:
        return self._shot is not None and self._shot.clock_s - self._watch.arrival_s < WINDOW_S

    @property
    def shows_tissue(self) -> bool:
        """Whether the newest frame is known to show a patient. Noise and a baseline look alike."""
        view, running = self._watch.view, self._watch.states.state == "running"
        return not self._trouble and ((running and not self._away) or bool(view and view.shows_anatomy))

    @property
    def bolus(self) -> BolusStatus:
        return self._watch.states.status

    @property
    def condition(self) -> Condition:
        states, bolus = self._watch.states, self._watch.bolus
        if self._trouble:
            return self._trouble
        if states.is_open and bolus:
            return replace(self._open_condition(), progress=_steps(bolus.progress(self._now_s)))
        if self._now_s - self._screening.changed_s > _UNCHANGING_S:
            return _UNCHANGING
        if states.state == "waiting":
            return Condition("filling", _WAITING, _steps((self.bolus.elapsed_s or 0.0) / WINDOW_S))
        if states.state == "never_arrived":
            return _NEVER_ARRIVED
        if bolus is None or bolus.number != states.number:
            return (
                _NO_BASELINE
                if states.state == "interrupted" and self.bubbles
                else Condition("filling", _WAITING)
            )
        if bolus.view.zoomed:
            return _ZOOMED
        if states.state == "interrupted":
            return Condition("bad_signal", _INTERRUPTED)
        if self._away:
            return Condition("filling", _WAITING)
        if bolus.snapshot and isinstance(bolus.snapshot.evidence, Unexplained):
            return Condition("bad_signal", bolus.snapshot.evidence.reason)
        if self._slid:
            return _SLID
        return Condition("ok", progress=1.0) if self.model else Condition("no_model", readings.NO_MODEL, 1.0)

    def shows_no_tissue(self, examined: bool, since_contrast_s: float) -> bool:
        return examined and not self.shows_tissue and since_contrast_s > _WASH_OUT_S

    def change_model(self, model: DceModel) -> bool:
        """A bolus's parameters do not depend on the model, so the bolus goes on."""
        self.model = model
        return True

    def pass_time(self, arrival: float) -> None:
        """Take the arrival time of the case's newest event, which keeps the timers going without frames."""
        self._arrival = arrival
        if self._shot is None:
            self._advance(arrival)
        elif self._stopped:
            self._advance(self._shot.clock_s + arrival - self._shot.frame.arrival)

    def mark_bolus(self, time: float | None) -> None:
        """`time` is on the scanner's clock. Without one, or with one from another clock, it is now."""
        if self._shot is None:
            self._early_mark_time = time
        self._watch.mark(self._on_own_clock(time, self._now_s))
        self._advance(self._now_s)

    def forget_bolus(self) -> None:
        """Drop a finished bolus, whose patient may have left. Targets keep their final readings."""
        if not self._watch.states.is_open:
            self._watch.bolus, self._watch.away, self._strayed, self._shown = None, False, False, None

    def number_boluses_from(self, first: int) -> None:
        """Give the next bolus this number, in a case that has had boluses before this stream."""
        self._watch.states.number = first - 1

    def take(self, shot: PlacedFrame) -> str | None:
        watch, earlier = self._watch, self._shot
        interval_s = min(shot.clock_s - earlier.clock_s, BIN_S) if earlier else BIN_S
        self._shot, self._stopped = shot, False
        self._quick, self._has_had_task = interval_s < _QUICK_FRAMES_S, False
        if earlier is None and watch.states.injected_s is not None:
            marked_s = shot.clock_s + watch.states.injected_s - shot.frame.arrival
            watch.states.injected_s = self._on_own_clock(self._early_mark_time, marked_s)
        if self._binner.is_full(shot.clock_s):
            self._close_bin()
        try:
            dropped = self._use(shot)
        except UnusableFrameError as error:
            self._trouble, dropped = Condition("bad_signal", str(error)), error.counted_as
        self._advance(shot.clock_s)
        if watch.states.is_open and watch.bolus and shot.clock_s + 1.5 * interval_s >= watch.bolus.end_s:
            self._close_bin()
            watch.states.count_to(watch.bolus.end_s)
            watch.close()
        if shot.clock_s >= self._refresh_s and not self._busy:
            self._refresh_s = max(self._refresh_s, shot.clock_s - _REFRESH_S / 2) + _REFRESH_S
            if watch.states.state == "running" and watch.bolus:
                watch.bolus.refresh()
                self._has_had_task = True
        self._choose_shown()
        return dropped

    def interrupt(self, condition: Condition) -> None:
        self._close_bin()
        self._trouble, self._stopped, self._picture = condition, True, None
        if self._watch.bolus and self._watch.bolus.has_enough:
            self._watch.close()
        self._watch.pause()
        self._choose_shown()

    def end(self) -> None:
        self._close_bin()
        self._watch.close()
        self._stopped = self._file_ended = True
        self._choose_shown()

    def readings(self, targets: Sequence[PlacedTarget]) -> Sequence[Perfusion]:
        bolus, in_view = self._watch.bolus, not (self._trouble or self._away)
        if bolus and bolus.snapshot and bolus.snapshot.final:
            most = MAX_TARGETS if self._stopped or not in_view else _FINAL_READINGS
            source = readings.Source(bolus.snapshot, self.model, self._lies_true(), most)
        else:
            source = readings.Source(self._shown, self.model, in_view, 0 if self._busy else 1)
        time = self._shot.time if self._shot else None
        return self._readings.of(targets, source, self.condition, self.bolus, time)

    def curve_at(self, world_mm: Point) -> Curve | None:
        return readings.curve_at(self._shown, world_mm) if self._shown else None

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
    def _away(self) -> bool:
        return self._watch.away or self._strayed

    @property
    def _slid(self) -> bool:
        """Untracked maps lie on the picture, and not in the world."""
        return not self._tracked and self._watch.bolus is not None and self._watch.bolus.slid

    @property
    def _busy(self) -> bool:
        return self._quick and self._has_had_task and not self._stopped

    def _open_condition(self) -> Condition:
        bolus = self._watch.bolus
        if self._away:
            return _ZOOMED if bolus and bolus.view.zoomed else _AWAY
        if bolus and bolus.snapshot and isinstance(bolus.snapshot.evidence, Unexplained):
            return Condition("bad_signal", bolus.snapshot.evidence.reason)
        return _SLID if self._slid else Condition("filling", readings.PASSING)

    def _on_own_clock(self, time: float | None, otherwise_s: float) -> float:
        shot = self._shot
        if shot is None or time is None or abs(time - shot.time) > WINDOW_S:
            return otherwise_s
        return shot.clock_s + time - shot.time

    def _advance(self, now_s: float) -> None:
        self._now_s = now_s
        self._watch.pass_time(now_s, in_view=not (self._trouble or self._away))
        self._choose_shown()

    def _use(self, shot: PlacedFrame) -> str | None:
        if self._layout is None or self._layout.frame_shape != shot.frame.pixels.shape[:2]:
            self._change_layout(Layout(self._settings, *shot.frame.pixels.shape[:2]))
        assert self._layout
        layout, pose, watch = self._layout, shot.plane_to_world, self._watch
        contrast, pictures = layout.panels(shot.frame.pixels)
        if pose is None:
            self._trouble, self._picture = Condition("tracking_lost", shot.tracking_problem), None
            return "tracking_lost"
        cells = [layout.cells(picture) for picture in pictures]
        if fault := self._screening.fault(cells[0], shot.clock_s, watch.states.is_open):
            if shot.clock_s - self._used_s > _UNUSABLE_S:
                self._trouble = _FROZEN if fault == "repeated" else _JUMPED
            return fault
        self._trouble, self._used_s = None, shot.clock_s
        self._fans = self._fans or [Fan(layout, picture) for picture in pictures]
        fan = self._fans[-1] if 2 * self._fans[-1].count > self._fans[0].count else self._fans[0]
        self._picture = Picture(pictures[-1], fan.outline, shot.time, pose @ layout.pixel_to_plane)
        strayed = self._tracked and watch.bolus is not None and watch.bolus.view.movement(pose)[1] > 1
        if strayed != self._strayed:
            self._close_bin()
            self._strayed = strayed
        self._binner.add(shot, pose, contrast, pictures, cells)
        return "out_of_plane" if watch.states.is_open and self._away else None

    def _change_layout(self, layout: Layout) -> None:
        """Nothing that was learned from frames of another size holds for these."""
        self._close_bin()
        self._watch.close()
        self._watch.away = self._watch.bolus is not None
        self._layout, self._fans, self._picture = layout, [], None
        self._screening = Screening(self._db_per_grey)

    def _close_bin(self) -> None:
        newest = self._binner.close()
        if newest and self._layout:
            earlier, self._has_had_task = self._watch.bolus, True
            self._watch.take(newest, self._layout, self._fans)
            self._strayed &= self._watch.bolus is earlier

    def _lies_true(self) -> bool:
        """A finished map does, if its place is known: in the world, or on a picture that has only stopped."""
        if self._tracked:
            return True
        return not (self._away or self._slid) and (not self._trouble or self._trouble.status == "no_signal")

    def _choose_shown(self) -> None:
        """Decide whether the bolus's newest snapshot may be shown."""
        snapshot = self._watch.bolus.snapshot if self._watch.bolus else None
        if snapshot and snapshot.final:
            if self._shown and not self._shown.final:
                self._hand_over_s = self._now_s + _HAND_OVER_S
            shown = self._lies_true() or self._file_ended or self._now_s < self._hand_over_s
        else:
            shown = self._watch.states.state == "running" and not self._slid
        self._blankings += self._shown is not None and not shown
        self._shown = snapshot if shown else None

    def _mapped(self) -> Snapshot | None:
        return None if self._shown is None or isinstance(self._shown.evidence, Unexplained) else self._shown


def warm(settings: DceSettings, model: DceModel | None) -> None:
    """Run a tiny colour bolus with a second pass, and then a zoom, which reach every kernel."""
    stream = DceStream(DceSettings(spacing_mm=0.5, dynamic_range_db=40), model)
    times = np.arange(0, 44, 2 * BIN_S)
    levels = 40 + 100 * np.exp(-(np.log(times / 12 + 1e-3) ** 2) * 3)
    texture = np.random.default_rng(0).integers(0, 40, (20, 20, 1))
    for time, level in zip([*times.tolist(), 44.0, 44.4], [*levels.tolist(), 40, 40], strict=True):
        pixels = np.repeat(level + (texture if time < 44 else texture[::-1]), 3, axis=2).astype(np.uint8)
        frame = Frame(arrival=time, device=settings.device, time=time, pixels=pixels)
        stream.take(
            PlacedFrame(
                frame=frame, time=time, clock_s=time, stamped=True, stepped=False, plane_to_world=np.eye(4)
            )
        )
    stream.end()
    if job := stream.job():
        job.run()


def _steps(progress: float) -> float:
    """In steps of one refresh, so that a waiting target's reading is not published with every frame."""
    steps = WINDOW_S / _REFRESH_S
    return min(max(math.ceil(progress * steps) / steps, 0.0), 1.0)
