"""The once-a-second account of how the service is doing.

No problem means that frames are coming, that each stream which gets them can use them, and that nothing has
just been dropped or refused.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

from sonograde.models.folder import ModelFolder
from sonograde.streamer.case import Case
from sonograde.streamer.counters import FrameCounters
from sonograde.streamer.events import Frame, LinkChange, Resume
from sonograde.streamer.input import StreamInput
from sonograde.streamer.limits import MAX_NAME_CHARS
from sonograde.streamer.maps import PublishedMaps
from sonograde.streamer.results import DeviceHealth, Health, LinkHealth, StreamHealth
from sonograde.streamer.settings import Settings

PERIOD_S = 1.0
_FAULT_SHOWN_S = 60.0
"""How long a fault, a refusal or a notice stays in the report."""
_DROP_SHOWN_S = 5.0
"""How long a dropped message counts as a problem."""
_MOST_LISTED = 12
"""The most device names that one kind of problem lists."""
_HARMLESS_DROPS = ("repeated", "unknown_device", "case_ended", "refused")
"""These drops are not reported as problems. A copy of a frame holds nothing new, links carry more than the
site uses, and a refusal is already reported as a fault."""


class HealthMonitor:
    """Follows links, faults and dropped messages, and makes each `Health` report from them."""

    def __init__(
        self, settings: Settings, counters: FrameCounters, maps: Mapping[str, PublishedMaps]
    ) -> None:
        self._counters, self._maps = counters, maps
        self._frame_devices = {each.device for each in settings.streams.values()}
        self._links: dict[str, LinkHealth] = {}
        self._faults: dict[str, tuple[float, str]] = {}
        """By a stream's name or a command's kind: when it last failed, and the words for that."""
        self._notice: tuple[float, str] | None = None
        self._devices: Mapping[str, DeviceHealth] = {}
        self._dropped_at: dict[tuple[str, str], float] = {}
        """By device and reason: when a message was last dropped."""
        self._unknown_names: dict[str, float] = {}
        """Names that frames came under and that no stream has, each with when it last did."""
        self._reported_at: float | None = None

    def frame_came(self, frame: Frame) -> None:
        """Note a frame under a name that no stream has, which may be a misspelt `device`."""
        if frame.device not in self._frame_devices:
            name = frame.device[:MAX_NAME_CHARS]
            if name in self._unknown_names or len(self._unknown_names) < _MOST_LISTED:
                self._unknown_names[name] = frame.arrival

    def link_changed(self, change: LinkChange) -> None:
        detail = change.detail or None
        self._links[change.link] = LinkHealth(state=change.state, peers=change.peers, detail=detail)

    def fault(self, where: str, text: str, arrival: float) -> None:
        """Report a problem for the next minute, in place of any earlier one of the same `where`."""
        self._faults[where] = (arrival, text)

    def clear_fault(self, where: str) -> None:
        self._faults.pop(where, None)

    def case_began(self) -> None:
        """Forget the refusals, which may name the last patient's targets."""
        self.clear_fault("targets")
        self.clear_fault("mark")
        self._notice = None

    def took_back(self, case: int, arrival: float) -> None:
        """Tell the room that a finished case did not keep a late label or surface."""
        text = (
            f"A label or anatomy came after case {case}'s last scan, and was left out of its record. "
            "Check that this case has its own."
        )
        self._notice = arrival, text

    def resumed(self, resume: Resume) -> None:
        """Tell the room that a case was resumed, since the patient may have changed meanwhile."""
        snapshot = resume.snapshot
        text = (
            f"The service was restarted, and resumed case {snapshot.findings.case} "
            f"after {resume.down_s:.0f} s. Targets: {len(snapshot.targets)}. "
            f"Cores: {len(snapshot.findings.cores)}. If this is another patient, start a new case."
        )
        # The arrival clock may have started again with the machine.
        self._faults, self._dropped_at, self._unknown_names, self._reported_at = {}, {}, {}, None
        self._notice = resume.arrival, text

    def is_due(self, arrival: float) -> bool:
        if self._reported_at is None:
            self._reported_at = arrival
        return arrival - self._reported_at >= PERIOD_S

    def report(self, arrival: float, case: Case, models: Mapping[str, ModelFolder]) -> Health:
        """Make the report. The scheduler adds the recording's state and the latencies."""
        self._count(arrival)
        streams = {name: self._stream(source, models.get(name)) for name, source in case.inputs.items()}
        problems = [text for since, text in self._faults.values() if arrival - since < _FAULT_SHOWN_S]
        problems += [
            f"The link {name} is down." for name, link in self._links.items() if link.state == "down"
        ]
        if clash := case.registration_senders.clash(arrival):
            problems.append(clash)
        elif case.targets.problem and any(target.position_mm is None for target in case.targets.placed):
            problems.append(case.targets.problem)
        problems += [*self._silences(case), *self._unusable(case), *self._drops(case)]
        fresh = self._notice and arrival - self._notice[0] < _FAULT_SHOWN_S
        return Health(
            time=max(
                (source.time for source in case.inputs.values() if source.time is not None), default=None
            ),
            devices=self._devices,
            links=dict(self._links),
            streams=streams,
            problems=tuple(dict.fromkeys(problems)),
            notices=self._notice[1:] if self._notice and fresh else None,
        )

    def _count(self, arrival: float) -> None:
        """Take the devices' new counts, and note each reason for which more have been dropped."""
        before = self._devices
        self._devices = self._counters.report(
            0.0 if self._reported_at is None else arrival - self._reported_at
        )
        self._reported_at = arrival
        for name, device in self._devices.items():
            new = Counter(device.dropped) - Counter(before[name].dropped if name in before else {})
            self._dropped_at |= {(name, reason): arrival for reason in new if reason not in _HARMLESS_DROPS}
        self._dropped_at = {key: at for key, at in self._dropped_at.items() if arrival - at < _DROP_SHOWN_S}
        self._unknown_names = {
            name: at for name, at in self._unknown_names.items() if arrival - at < _FAULT_SHOWN_S
        }

    def _is_flowing(self, device: str) -> bool:
        return device in self._devices and self._devices[device].rate_hz > 0

    def _silence(self, source: StreamInput) -> str:
        """Say that a stream gets no frames, and under which other names frames do come."""
        device = source.settings.device
        if device in self._devices:
            words = "Frames have stopped. Unfreeze the scanner, or check the link."
            others = [name for name in self._unknown_names if self._is_flowing(name)]
        else:
            words, others = f"No frames are coming from {device!r}.", list(self._unknown_names)
        return f"{words} These names did arrive: {', '.join(map(repr, others))}." if others else words

    def _silences(self, case: Case) -> Iterator[str]:
        """Yield the problems of missing frames.

        One silent stream is no problem, since a scanner sends one stream at a time. Nor is a frozen scanner.
        """
        inputs = case.inputs.values()
        never_seen = [each for each in inputs if each.settings.device not in self._devices]
        frozen = any(link.state == "frozen" for link in self._links.values())
        if not frozen and all(each.stream.condition.status == "no_signal" for each in inputs):
            flowing = [each for each in inputs if self._is_flowing(each.settings.device)]
            for source in flowing or [each for each in inputs if each not in never_seen] or never_seen:
                yield (flowing and source.stream.condition.reason) or self._silence(source)
        if self._unknown_names:
            yield from map(self._silence, never_seen)

    def _cannot_use_frames(self, source: StreamInput) -> bool:
        """Whether frames are coming, and the stream can make nothing of them."""
        return self._is_flowing(source.settings.device) and source.stream.condition.status in (
            "bad_signal",
            "tracking_lost",
        )

    def _unusable(self, case: Case) -> Iterator[str]:
        for source in case.inputs.values():
            if self._cannot_use_frames(source):
                yield f"The {source.method.title} stream gives no results. {source.stream.condition.reason}"

    def _drops(self, case: Case) -> Iterator[str]:
        """Yield the recent drops, but for those of a stream whose own problem explains them."""
        explained = {
            source.settings.device for source in case.inputs.values() if self._cannot_use_frames(source)
        }
        reasons: dict[str, list[str]] = {}
        for name, reason in sorted(self._dropped_at):
            if name not in explained:
                reasons.setdefault(name, []).append(reason.replace("_", " "))
        for name in list(reasons)[:_MOST_LISTED]:
            yield f"Messages from {name!r} are being dropped as {', '.join(reasons[name])}."

    def _stream(self, source: StreamInput, model: ModelFolder | None) -> StreamHealth:
        condition, maps = source.stream.condition, self._maps[source.method.name]
        silent = condition.status == "no_signal" and not self._is_flowing(source.settings.device)
        return StreamHealth(
            device=source.settings.device,
            status=condition.status,
            reason=self._silence(source) if silent else condition.reason,
            progress=condition.progress,
            bolus=source.stream.bolus,
            model=model.identity if model else None,
            simulated=model.manifest.simulated if model else None,
            tracked=source.settings.pose is not None,
            maps_made=maps.made,
            maps_discarded=maps.discarded,
        )
