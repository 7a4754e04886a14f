"""Pairs recorded results with replayed ones, and judges which differences a gap could explain.

A replay cannot give the same result where the recording lacks frames that the service had. Such results count
as unverifiable, and not as different, for as long as their method's `look_back` reaches the gap.
"""

import math
from dataclasses import dataclass, field

from sonograde.adapters.recording.differences import Difference, differences
from sonograde.adapters.recording.entries import Entry, Gap, MapsMade, MapsTaken
from sonograde.adapters.recording.losses import Loss
from sonograde.adapters.recording.reader import Recording
from sonograde.streamer.events import Event, Frame
from sonograde.streamer.maps import Mapped
from sonograde.streamer.method import Method
from sonograde.streamer.results import Findings, Guide, Key, Map, Overlay, Reading, Result
from sonograde.streamer.settings import StreamSettings

_CASE_LONG_FIELDS = ("last", "pre_core", "flags")
"""These fields may stem from any time in the case."""
_MAPS_IN_FLIGHT = 8
"""Replayed maps wait for their recorded ones for at most this many refreshes."""
_LINES_SHOWN = 12


@dataclass
class Outcome:
    """How many results the check found the same, different and unverifiable."""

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
        """Return the outcome in a few lines, with differences in grade, status and model first."""
        total = self.same + self.different
        if not self.passed:
            lines = [f"Check failed: {self.different} of {total} results differ from those recorded."]
        elif total:
            lines = [f"Check passed: {total} results agree but for rounding, {self.maps} maps among them."]
        else:
            lines = ["Nothing differs, but the recording holds no result that could be compared."]
        ranked = sorted(self.fields.items(), key=lambda item: item[0][1] not in ("grade", "status", "model"))
        lines += [
            f"  {what}, {name}: {count} times, first {first}" for (what, name), (count, first) in ranked
        ]
        if len(ranked) > _LINES_SHOWN:
            lines[_LINES_SHOWN + 1 :] = [f"  and {len(ranked) - _LINES_SHOWN} more fields"]
        if self.unverifiable:
            lines.append(f"{self.unverifiable} results are unverifiable, since their windows touch a gap.")
        return "\n".join([*lines, *map(str, self.losses)])


class _GapEffect:
    """Follows which of one stream's results a gap in the recording may have changed."""

    def __init__(self, method: Method, settings: StreamSettings) -> None:
        self.method, self.device = method, settings.device
        self.had_gap = False
        self.may_persist = False
        """A gap may explain a difference even beyond the method's look-back: a hold keeps its resampling
        phase until it starts again, and a contrast reading is kept for the rest of the case."""
        self._look_back = method.look_back(settings)
        self._left_s, self._left_frames = 0.0, 0
        self._previous: Frame | None = None

    @property
    def touches_gap(self) -> bool:
        """Whether the stream's results still rest on frames from the time of a gap."""
        return self._left_s > 0 or self._left_frames > 0

    def gap_came(self) -> None:
        self.had_gap, self.may_persist, self._previous = True, True, None
        self._left_s, self._left_frames = self._look_back

    def reading_came(self, reading: Reading) -> None:
        """A measurement that starts again owes nothing to an earlier gap."""
        moved = reading.status == "moving" and reading.progress < 0.05 and not self.touches_gap
        if self.method.repeatable and (moved or reading.status == "no_signal"):
            self.may_persist = False

    def frame_came(self, frame: Frame) -> None:
        if before := self._previous:
            passed_s = frame.time - before.time if frame.time else frame.arrival - before.arrival
            self._left_s -= passed_s if 0 < passed_s < math.inf else 0
        self._left_frames -= 1
        self._previous = frame


class Comparison:
    """After each event, whatever either side has published must be what the other now holds to be true."""

    def __init__(self, recording: Recording) -> None:
        self.outcome = Outcome()
        sections = recording.site.streams
        self._effects = {
            method.name: _GapEffect(method, sections[method.name])
            for method in recording.methods
            if method.name in sections
        }
        self._by_device = {effect.device: effect for effect in self._effects.values()}
        self._by_reading = {effect.method.reading.type: effect for effect in self._effects.values()}
        self._uncompared = recording.opening.carried + 1
        """The opening's results came from an engine with a past, so they are only a starting point."""
        self._in_gap = False
        """Entries are missing since the last event, so the two sides may not answer the same one."""
        self._published: tuple[dict[Key, list[Result]], dict[Key, list[Result]]] = {}, {}
        """The recorded and the replayed results of the last event."""
        self._held: tuple[dict[Key, Result], dict[Key, Result]] = {}, {}
        """The newest recorded and the newest replayed result of each key."""
        self._in_flight: dict[int, tuple[dict[Key, Mapped], bool]] = {}
        """By the number of a refresh: its replayed maps, and whether they touch a gap."""
        self._maps: tuple[dict[Key, Mapped], bool] = {}, True
        """The same, for the refresh whose recorded maps come next."""

    def replayed(self, event: Event, results: list[Result]) -> None:
        """Take the next event, with the results that it gives now."""
        self.settle()
        self._uncompared -= 1
        if isinstance(event, Frame) and event.device in self._by_device:
            self._by_device[event.device].frame_came(event)
        for result in results:
            if result.repeats_on_replay:
                self._published[1].setdefault(result.key, []).append(result)

    def maps_taken(self, taken: MapsTaken, maps: list[Mapped]) -> None:
        """Take the maps that were made now, at the point where the service began a refresh."""
        effect = self._effects.get(taken.stream)
        by_key = {each.key: each for each in maps}
        self._in_flight[taken.refresh] = by_key, bool(effect and effect.touches_gap)
        if len(self._in_flight) > _MAPS_IN_FLIGHT:
            del self._in_flight[next(iter(self._in_flight))]

    def recorded(self, entry: Entry) -> None:
        """Take the recording's next entry that is not an event."""
        match entry:
            case Gap():
                if entry.device is not None:  # it stands for one frame, so all before it is whole
                    self.settle()
                self._in_gap = True
                for device, effect in self._by_device.items():
                    if entry.device in (None, device):
                        effect.gap_came()
                if entry.device is None:
                    self._maps = {}, True
            case MapsMade():
                self._maps = self._in_flight.pop(entry.refresh, ({}, True))
            case Map(blank=None | False) | Overlay(blank=None | False):  # blanks depend on the load
                maps, touches_gap = self._maps
                before = self.outcome.unverifiable
                self._judge(entry, maps.get(entry.key), touches_gap)
                self.outcome.maps += isinstance(entry, Map) and self.outcome.unverifiable == before
            case Result(repeats_on_replay=True):
                self._published[0].setdefault(entry.key, []).append(entry)
                if isinstance(entry, Reading) and not self._in_gap and entry.type in self._by_reading:
                    self._by_reading[entry.type].reading_came(entry)

    def settle(self) -> None:
        """Compare the two sides' results of the last event."""
        (then, now), (held_then, held_now) = self._published, self._held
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
                effect = self._effect_on(recorded or replayed)
                self._judge(recorded, replayed, self._in_gap or bool(effect and effect.touches_gap))
        self._published, self._in_gap = ({}, {}), False

    @property
    def _may_lack_findings(self) -> bool:
        """The first release published none, and a gap shifts the moments at which they are published."""
        return (Findings.type, "") not in self._held[0] or any(
            each.had_gap for each in self._effects.values()
        )

    def _effect_on(self, result: Result | None) -> _GapEffect | None:
        """Return the gap effect of the stream that made a map or a reading."""
        if isinstance(result, Guide):
            result = result.grade
        if isinstance(result, Mapped):
            return self._effects.get(result.method)
        return self._by_reading.get(result.type) if result else None

    def _judge(self, recorded: Result | None, replayed: Result | None, touches_gap: bool) -> None:
        outcome = self.outcome
        found = differences(recorded, replayed)
        certain = [each for each in found if self._is_certain(each, recorded or replayed, touches_gap)]
        if certain:
            outcome.different += 1
            for each in certain:
                count, first = outcome.fields.get((each.result, each.field), (0, each.words))
                outcome.fields[each.result, each.field] = count + 1, first
        elif found or touches_gap:
            outcome.unverifiable += 1
        else:
            outcome.same += 1

    def _is_certain(self, difference: Difference, result: Result | None, touches_gap: bool) -> bool:
        """Whether no gap could explain a difference."""
        if difference.field == "model" and not difference.one_sided and not self._in_gap:
            return True
        if touches_gap:
            return False
        if difference.field in _CASE_LONG_FIELDS or isinstance(result, Findings):
            return not any(effect.had_gap for effect in self._effects.values())
        effect = self._effect_on(result)
        return not (effect and effect.may_persist)
