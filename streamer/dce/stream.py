"""The contrast stream: frames in, perfusion readings and map jobs out.

A frame is reduced to cells (panel), screened (screening) and averaged into a bin (bins). Each bin is
aligned to its plane (view) and given to the bolus that the watch has found (watch, washin, bolus).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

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
from sonograde.streamer.dce.watch import Watch
from sonograde.streamer.events import Frame, Point
from sonograde.streamer.limits import MAX_TARGETS
from sonograde.streamer.results import BolusStatus, Curve, Perfusion, PlacedTarget
from sonograde.streamer.settings import DceSettings
from sonograde.streamer.stream import Condition, MapJob, Shot

_REFRESH_S = 0.5
_CONCLUDE_S, _BLANK_S, _LONGEST_GAP_S = 0.6, 1.0, 10.0
"""How long the bolus's plane may go unseen."""
_UNCHANGING_S = 30.0
_NO_BASELINE_S = 60.0
_FINAL_PATCHES = 8
"""A frame. Provisional readings get one."""
_QUICK_FRAMES_S = 0.3 * BIN_S
"""Quicker frames get one chore each: a bin, a snapshot, a step in deciding the plane, or half a patch."""

_FROZEN = Condition("no_signal", "The contrast picture is frozen. Unfreeze the scanner.")
_UNCHANGING = Condition("bad_signal", "The contrast picture does not change. Check the probe and the mode.")
_NO_BASELINE = Condition(
    "bad_signal", "The contrast came before a baseline was seen. Hold the plane from before the injection."
)
_JUMPED = Condition("bad_signal", "The picture's brightness has jumped. Keep the gain and the plane.")
_AWAY = Condition("out_of_plane", "The probe has left the bolus's plane, or the gain has changed.")
_SLID = Condition("out_of_plane", "The picture has slid from where the bolus was measured. Move it back.")
_WAITING = "Waiting for contrast. Hold the probe still."


class DceStream:
    def __init__(self, settings: DceSettings, model: DceModel | None) -> None:
        _, db_per_grey = calibration(settings)
        if model and not model.beats_chance:
            raise InputError(
                "The contrast model found cancer no better than chance in held-out patients, so it gives no "
                "scores. Leave out [dce] `model`, check the masks, and train again with more patients."
            )
        self.model = model
        self._settings, self._tracked = settings, settings.pose is not None
        self._layout: Layout | None = None
        self._fans: list[Fan] = []
        self._screening, self._binner = Screening(db_per_grey), Binner(db_per_grey)
        self._watch, self._readings = Watch(), readings.Readings(self._tracked)
        self._shot: Shot | None = None
        self._clock_s = self._used_s = self._refresh_s = -math.inf
        self._early_mark: list[float | None] = []
        self._trouble: Condition | None = None
        """Why the newest frame could not be used, or why there is none."""
        self._stopped = self._hidden = False
        self._strayed = False
        """The newest pose is out of the bolus's plane."""
        self._picture: Picture | None = None
        self._jobs = Jobs()
        self._blankings = 0
        self._quick = self._has_had_chore = False

    @property
    def bubbles(self) -> bool:
        return self._clock_s - self._watch.arrival_s < WINDOW_S

    @property
    def shows_tissue(self) -> bool:
        """Whether the newest frame is known to show a patient. Noise and a baseline look alike."""
        return self._watch.open and not self._away and not self._trouble

    @property
    def bolus(self) -> BolusStatus:
        watch, bolus = self._watch, self._watch.bolus
        if watch.marked_s is not None:
            elapsed_s = max(self._clock_s - watch.marked_s, 0.0)
            return BolusStatus(state="waiting", number=watch.boluses + 1, elapsed_s=elapsed_s, marked=True)
        if bolus is None:
            return BolusStatus(state="waiting", number=watch.boluses)
        unbroken = not (self._trouble or self._away) if watch.open else bolus.past_first_pass
        return BolusStatus(
            state="interrupted" if not unbroken else "running" if watch.open else "complete",
            number=watch.boluses,
            elapsed_s=min(watch.home_s, bolus.end_s) - bolus.arrival_s,
            ended=not watch.open,
        )

    def forget_bolus(self) -> None:
        """Drop a finished bolus, whose patient may have left. Targets keep their final readings."""
        if not self._watch.open:
            self._watch.bolus, self._watch.away, self._strayed = None, False, False

    def number_boluses_from(self, first: int) -> None:
        """Give the next bolus this number, in a case that has had boluses before this stream."""
        self._watch.boluses = first - 1

    def pass_time(self, arrival: float) -> None:
        """Take the arrival time of the case's newest event, which keeps the timer going without frames."""
        self._arrival = arrival

    @property
    def condition(self) -> Condition:
        watch, bolus, now_s = self._watch, self._watch.bolus, self._clock_s
        if self._trouble:
            return self._trouble
        if watch.open and bolus:
            progress = _steps(bolus.progress(now_s))
            if self._away or self._slid:
                return replace(_AWAY if self._away else _SLID, progress=progress)
            return Condition("filling", readings.PASSING, progress)
        if now_s - self._screening.changed_s > _UNCHANGING_S:
            return _UNCHANGING
        if watch.marked_s is not None:
            return Condition("filling", _WAITING, _steps((now_s - watch.marked_s) / WINDOW_S))
        if now_s - watch.arrival_s < _NO_BASELINE_S and not (bolus and bolus.arrival_s == watch.arrival_s):
            return _NO_BASELINE
        if bolus is None or self._away:
            return Condition("filling", _WAITING)
        if self._slid:
            return _SLID
        return Condition("ok", progress=1.0) if self.model else Condition("no_model", readings.NO_MODEL, 1.0)

    def mark_bolus(self, time: float | None) -> None:
        """`time` is on the scanner's clock. Without one, or with one from another clock, it is now."""
        if self._shot is None:
            self._early_mark = [time]
            return
        since_s = 0.0 if time is None or abs(time - self._shot.time) > WINDOW_S else time - self._shot.time
        self._watch.mark(self._clock_s + since_s)

    def take(self, shot: Shot) -> str | None:
        interval_s = min(shot.clock_s - self._clock_s, BIN_S)
        self._shot, self._clock_s, self._stopped = shot, shot.clock_s, False
        self._quick, self._has_had_chore = interval_s < _QUICK_FRAMES_S, False
        if self._early_mark:
            self.mark_bolus(self._early_mark.pop())
        watch = self._watch
        if self._binner.is_full(shot.clock_s):
            self._close_bin()
        if shot.clock_s - watch.home_s > _LONGEST_GAP_S:
            watch.close()
        try:
            dropped = self._use(shot)
        except UnusableFrameError as error:
            self._trouble, dropped = Condition("bad_signal", str(error)), error.counted_as
        if watch.open and watch.bolus and shot.clock_s + 1.5 * interval_s >= watch.bolus.end_s:
            self._close_bin()
            watch.close()
        if self._trouble or self._away:
            self._mind_the_gap(shot.clock_s - watch.home_s)
        elif shot.clock_s - watch.home_s <= _BLANK_S + interval_s:
            self._hide(False)
        if shot.clock_s >= self._refresh_s and not self._busy:
            self._refresh_s = max(self._refresh_s, shot.clock_s - _REFRESH_S / 2) + _REFRESH_S
            watch.refresh()
            self._has_had_chore = True
        if not self._busy:
            self._has_had_chore = watch.survey_on()
        return dropped

    def interrupt(self, condition: Condition) -> None:
        self._close_bin()
        self._trouble, self._stopped, self._picture = condition, True, None
        self._mind_the_gap(math.inf)

    def end(self) -> None:
        self._close_bin()
        self._watch.close()
        self._stopped = True
        if self._trouble or self._away or self._slid:
            self._hidden = self._hidden and not self._stays_true()

    def readings(self, targets: Sequence[PlacedTarget]) -> Sequence[Perfusion]:
        bolus, interrupted = self._watch.bolus, bool(self._trouble or self._away)
        if bolus and bolus.concluded:
            most = MAX_TARGETS if self._stopped or interrupted else _FINAL_PATCHES
            in_place = not self._hidden and (self._tracked or not bolus.slid)
            source = readings.Source(bolus.snapshot, self.model, in_place, most)
        else:
            source = readings.Source(
                self._snapshot(), self.model, not interrupted, 0 if self._busy else 1, self._quick
            )
        return self._readings.of(targets, source, self.condition, self._shot.time if self._shot else None)

    def curve_at(self, world_mm: Point) -> Curve | None:
        snapshot = self._snapshot()
        return readings.curve_at(snapshot, world_mm) if snapshot else None

    def showing(self) -> Mapping[str, int]:
        names = {PICTURE: 0} if self._picture else {}
        if self._snapshot():
            names |= dict.fromkeys(PARAMETER_MAPS, self._watch.boluses)
            if self.model:
                names |= dict.fromkeys(MODEL_MAPS, hash((self._watch.boluses, self.model.identity)))
        return names

    def job(self) -> MapJob | None:
        return self._jobs.newest(self._picture, self._snapshot(), self.model, self._blankings)

    @property
    def _away(self) -> bool:
        return self._watch.away or self._strayed

    @property
    def _slid(self) -> bool:
        """Untracked maps lie on the picture. Final ones go out for a moment all the same, to be kept."""
        bolus = self._watch.bolus
        if self._tracked or not (bolus and bolus.slid and bolus.snapshot):
            return False
        return self._stopped or not bolus.concluded or self._clock_s - bolus.snapshot.clock_s > _BLANK_S

    @property
    def _busy(self) -> bool:
        return self._quick and self._has_had_chore and not self._stopped

    def _snapshot(self) -> Snapshot | None:
        """The bolus's newest, while it may be shown."""
        return self._watch.bolus.snapshot if self._watch.bolus and not self._hidden else None

    def _use(self, shot: Shot) -> str | None:
        layout = self._layout = self._layout or Layout(self._settings, *shot.frame.pixels.shape[:2])
        pictures = layout.pictures(shot.frame.pixels)
        pose, watch = shot.plane_to_world, self._watch
        if pose is None:
            self._trouble, self._picture = Condition("tracking_lost", shot.tracking_problem), None
            return "tracking_lost"
        cells = [layout.cells(picture) for picture in pictures]
        fault = self._screening.fault(cells[0], shot.clock_s, watch.open)
        if fault:
            if shot.clock_s - self._used_s > _BLANK_S:
                self._trouble = _FROZEN if fault == "repeated" else _JUMPED
            return fault
        self._trouble, self._used_s = None, shot.clock_s
        self._fans = self._fans or [Fan(layout, picture) for picture in pictures]
        fan = self._fans[-1] if 2 * self._fans[-1].count > self._fans[0].count else self._fans[0]
        self._picture = Picture(pictures[-1], fan.outline, shot.time, pose @ layout.pixel_to_plane)
        strayed = self._tracked and watch.bolus is not None and watch.bolus.view.slide(pose) is None
        if strayed != self._strayed:
            self._close_bin()
            self._strayed = strayed
        self._binner.add(shot, pose, pictures, cells)
        return "out_of_plane" if watch.open and self._away else None

    def _close_bin(self) -> None:
        newest = self._binner.close(self._screening.stepped_db)
        if newest and self._layout:
            boluses, self._has_had_chore = self._watch.boluses, True
            self._watch.take(newest, self._layout, self._fans)
            if self._watch.boluses > boluses:
                self._strayed = self._hidden = False

    def _mind_the_gap(self, unseen_s: float) -> None:
        """The bolus's plane has not been seen for so long."""
        if unseen_s > _CONCLUDE_S:
            self._watch.conclude()
        self._hide(unseen_s > _BLANK_S and not self._stays_true())

    def _hide(self, hidden: bool) -> None:
        hidden |= self._slid
        self._blankings += hidden and not self._hidden
        self._hidden = hidden

    def _stays_true(self) -> bool:
        """A finished map does, if its place is known: in the world, or on a picture that has only stopped."""
        if not (self._watch.bolus and self._watch.bolus.concluded):
            return False
        return self._tracked or (
            not self._away and (not self._trouble or self._trouble.status == "no_signal")
        )


def warm(settings: DceSettings, model: DceModel | None) -> None:
    """Run a tiny colour bolus, which reaches every kernel."""
    stream = DceStream(DceSettings(spacing_mm=0.5, dynamic_range_db=40), model)
    for time in np.arange(0, 16, BIN_S).tolist():
        pixels = np.full((8, 8, 3), max(0, 100 - 3 * (time - 9) ** 2), np.uint8)
        pixels[0] = 255
        frame = Frame(arrival=time, device=settings.device, time=time, pixels=pixels)
        stream.take(
            Shot(frame=frame, time=time, clock_s=time, stamped=True, stepped=False, plane_to_world=np.eye(4))
        )
    stream.end()
    if job := stream.job():
        job.run()


def _steps(progress: float) -> float:
    """In steps of one refresh, so that a waiting target's reading is not published with every frame."""
    steps = WINDOW_S / _REFRESH_S
    return min(max(math.ceil(progress * steps) / steps, 0.0), 1.0)
