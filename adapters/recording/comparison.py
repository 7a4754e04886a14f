"""Pairs recorded results with replayed ones, and judges which differences a gap could explain."""

import math
from dataclasses import dataclass, field

from sonograde.adapters.recording.differences import TOLERANCE, Difference, differences
from sonograde.adapters.recording.entries import Entry, Gap, MapsMade, MapsTaken
from sonograde.adapters.recording.losses import Loss
from sonograde.adapters.recording.reader import Recording
from sonograde.models.folder import Kind
from sonograde.models.rf.spectra_kernel import WINDOW
from sonograde.streamer.events import Event, Frame
from sonograde.streamer.results import Findings, Grade, Health, Map, Perfusion, Result
from sonograde.streamer.state import Key, key_of

_SETTLING = 1.3
"""A hold's progress and its judgement of drift reach a little further back than its window."""
_BOLUS_S = 180.0
"""A bolus and the baseline before it."""
_REMEMBERED = ("last", "pre_core", "flags")
"""These fields may stem from any time in the case."""
_MAPS_IN_FLIGHT = 8
_LINES_SHOWN = 12


@dataclass
class Outcome:
    same: int = 0
    different: int = 0
    unverifiable: int = 0
    maps: int = 0
    """How many of all these results are maps."""
    fields: dict[tuple[str, str], tuple[int, str]] = field(default_factory=dict)
    """By what differs and in which field: how often, and the first case in words."""
    losses: list[Loss] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not self.different

    def summary(self) -> str:
        total = self.same + self.different
        if not self.passed:
            lines = [f"Check failed: {self.different} of {total} results differ from those recorded."]
        elif total:
            lines = [f"Check passed: {total} results agree to {TOLERANCE:g}, {self.maps} maps among them."]
        else:
            lines = ["Nothing differs, but the recording holds no result that could be compared."]
        telling = sorted(self.fields.items(), key=lambda item: item[0][1] not in ("grade", "status", "model"))
        lines += [
            f"  {what}, {name}: {count} times, first {first}" for (what, name), (count, first) in telling
        ]
        if len(telling) > _LINES_SHOWN:
            lines[_LINES_SHOWN + 1 :] = [f"  and {len(telling) - _LINES_SHOWN} more fields"]
        if self.unverifiable:
            lines.append(f"{self.unverifiable} results are unverifiable, since their windows touch a gap.")
        return "\n".join([*lines, *map(str, self.losses)])


class _Shadow:
    """The stretch of one stream's results that a gap leaves unverifiable."""

    def __init__(self, reach_s: float, reach_frames: int) -> None:
        self.ever = False
        self.lingers = False
        """Beyond its reach a gap may still explain a difference: a hold keeps its resampling phase until
        it starts again, and a contrast reading is kept for the rest of the case."""
        self._reach = reach_s, reach_frames
        self._left_s, self._left_frames = 0.0, 0
        self._previous: Frame | None = None

    @property
    def covers(self) -> bool:
        return self._left_s > 0 or self._left_frames > 0

    def fall(self) -> None:
        self.ever, self.lingers, self._previous = True, True, None
        self._left_s, self._left_frames = self._reach

    def notice(self, grade: Grade) -> None:
        moved = grade.status == "moving" and grade.progress < 0.05 and not self.covers
        if moved or grade.status == "no_signal":
            self.lingers = False

    def frame_came(self, frame: Frame) -> None:
        if before := self._previous:
            passed_s = frame.time - before.time if frame.time else frame.arrival - before.arrival
            self._left_s -= passed_s if 0 < passed_s < math.inf else 0
        self._left_frames -= 1
        self._previous = frame


class Comparison:
    """After each event, whatever either side has said must be what the other now holds to be true."""

    def __init__(self, recording: Recording) -> None:
        self.outcome = Outcome()
        rf, dce = recording.site.rf, recording.site.dce
        frames = round(_SETTLING * WINDOW)
        self._shadows: dict[Kind, _Shadow] = {
            "rf": _Shadow(frames / rf.frame_rate_hz if rf else 0, frames),
            "dce": _Shadow(_BOLUS_S, 0),
        }
        streams = zip((rf, dce), self._shadows.values(), strict=True)
        self._by_device = {settings.device: shadow for settings, shadow in streams if settings}
        self._uncompared = recording.opening.carried + 1
        """The opening's results came from an engine with a past, so they are only a starting point."""
        self._broken = False
        self._said: tuple[dict[Key, list[Result]], dict[Key, list[Result]]] = {}, {}
        self._held: tuple[dict[Key, Result], dict[Key, Result]] = {}, {}
        self._in_flight: dict[int, tuple[dict[str, Map], bool]] = {}
        self._maps: tuple[dict[str, Map], bool] = {}, True

    def replayed(self, event: Event, results: list[Result]) -> None:
        self.settle()
        self._uncompared -= 1
        if isinstance(event, Frame) and event.device in self._by_device:
            self._by_device[event.device].frame_came(event)
        for result in results:
            if not isinstance(result, Health | Map):
                self._said[1].setdefault(key_of(result), []).append(result)

    def maps_taken(self, taken: MapsTaken, maps: list[Map]) -> None:
        by_name = {each.name: each for each in maps}
        self._in_flight[taken.refresh] = by_name, self._shadows[taken.stream].covers
        if len(self._in_flight) > _MAPS_IN_FLIGHT:
            del self._in_flight[next(iter(self._in_flight))]

    def recorded(self, entry: Entry) -> None:
        match entry:
            case Gap():
                if entry.device is not None:  # it stands for one frame, so all before it is whole
                    self.settle()
                self._broken = True
                for device, shadow in self._by_device.items():
                    if entry.device in (None, device):
                        shadow.fall()
                if entry.device is None:
                    self._maps = {}, True
            case MapsMade():
                self._maps = self._in_flight.pop(entry.refresh, ({}, True))
            case Map(blank=None | False):  # a blank depends on which maps there was time for
                maps, shadowed = self._maps
                before = self.outcome.unverifiable
                self._judge(entry, maps.get(entry.name), shadowed)
                self.outcome.maps += self.outcome.unverifiable == before
            case Health() | Map():
                pass
            case _ if isinstance(entry, Result):
                self._said[0].setdefault(key_of(entry), []).append(entry)
                if isinstance(entry, Grade) and not self._broken:
                    self._shadows["rf"].notice(entry)

    def settle(self) -> None:
        (then, now), (held_then, held_now) = self._said, self._held
        for key in then | now:
            old, new = then.get(key, []), now.get(key, [])
            if old:
                held_then[key] = old[-1]
            if new:
                held_now[key] = new[-1]
            if self._uncompared > 0 or (not old and key[0] == Findings.type and self._may_lack_findings):
                continue
            pairs = (
                zip(old, new, strict=True)
                if len(old) == len(new)
                else [(held_then.get(key), held_now.get(key))]
            )
            for recorded, replayed in pairs:
                shadow = self._shadow_of(recorded or replayed)
                self._judge(recorded, replayed, self._broken or bool(shadow and shadow.covers))
        self._said, self._broken = ({}, {}), False

    @property
    def _may_lack_findings(self) -> bool:
        """The first release published none, and a gap shifts the moments at which they are published."""
        return (Findings.type, "") not in self._held[0] or any(each.ever for each in self._shadows.values())

    def _shadow_of(self, result: Result | None) -> _Shadow | None:
        if isinstance(result, Map):
            return self._shadows["rf" if result.name.startswith("rf.") else "dce"]
        if isinstance(result, Grade | Perfusion):
            return self._shadows["rf" if isinstance(result, Grade) else "dce"]
        return None

    def _judge(self, recorded: Result | None, replayed: Result | None, shadowed: bool) -> None:
        outcome = self.outcome
        found = differences(recorded, replayed)
        certain = [each for each in found if self._is_certain(each, recorded or replayed, shadowed)]
        if certain:
            outcome.different += 1
            for each in certain:
                count, first = outcome.fields.get((each.result, each.field), (0, each.words))
                outcome.fields[each.result, each.field] = count + 1, first
        elif found or shadowed:
            outcome.unverifiable += 1
        else:
            outcome.same += 1

    def _is_certain(self, difference: Difference, result: Result | None, shadowed: bool) -> bool:
        """Whether no gap could explain it."""
        if difference.field == "model" and not difference.one_sided and not self._broken:
            return True
        if shadowed:
            return False
        if difference.field in _REMEMBERED or isinstance(result, Findings):
            return not any(shadow.ever for shadow in self._shadows.values())
        shadow = self._shadow_of(result)
        return not (shadow and shadow.lingers)
