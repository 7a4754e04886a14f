"""The once-a-second account of how the service is doing.

No problem means that frames are coming, that each stream which gets them can use them, and that nothing has
just been dropped or refused.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

from sonograde.models.folder import Kind, ModelFolder
from sonograde.streamer.case import Case
from sonograde.streamer.counters import FrameCounters
from sonograde.streamer.dce.stream import DceStream
from sonograde.streamer.events import Frame, LinkChange, Resume
from sonograde.streamer.input import StreamInput
from sonograde.streamer.limits import MAX_NAME_CHARS
from sonograde.streamer.maps import MapBoard
from sonograde.streamer.results import DeviceHealth, Health, LinkHealth, StreamHealth
from sonograde.streamer.settings import Settings

PERIOD_S = 1.0
_FAULT_SHOWN_S = 60.0
_DROP_SHOWN_S = 5.0
_MOST_LISTED = 12
_HARMLESS_DROPS = ("repeated", "unknown_device", "case_ended", "refused")
"""A copy of a frame holds nothing new, and links carry more than the site uses. Refusals are faults."""
_TITLES = {"rf": "RF", "dce": "contrast"}


class HealthKeeper:
    def __init__(self, settings: Settings, ledger: FrameCounters, boards: Mapping[Kind, MapBoard]) -> None:
        self._ledger, self._boards = ledger, boards
        self._frame_devices = {each.device for each in (settings.rf, settings.dce) if each}
        self._links: dict[str, LinkHealth] = {}
        self._faults: dict[str, tuple[float, str]] = {}
        self._notice: tuple[float, str] | None = None
        self._devices: Mapping[str, DeviceHealth] = {}
        self._dropped_at: dict[tuple[str, str], float] = {}
        self._strangers: dict[str, float] = {}
        """Names that frames came under and that no stream has, each with when it last did."""
        self._reported: float | None = None

    def frame_came(self, frame: Frame) -> None:
        if frame.device not in self._frame_devices:
            name = frame.device[:MAX_NAME_CHARS]
            if name in self._strangers or len(self._strangers) < _MOST_LISTED:
                self._strangers[name] = frame.arrival

    def link_changed(self, change: LinkChange) -> None:
        detail = change.detail or None
        self._links[change.link] = LinkHealth(state=change.state, peers=change.peers, detail=detail)

    def fault(self, where: str, text: str, arrival: float) -> None:
        self._faults[where] = (arrival, text)

    def mended(self, where: str) -> None:
        self._faults.pop(where, None)

    def case_began(self) -> None:
        """A refusal may name the last patient's target."""
        self.mended("targets")
        self.mended("mark")
        self._notice = None

    def resumed(self, resume: Resume) -> None:
        snapshot = resume.snapshot
        text = (
            f"The service was restarted, and resumed case {snapshot.findings.case} "
            f"after {resume.down_s:.0f} s. Targets: {len(snapshot.targets)}. "
            f"Cores: {len(snapshot.findings.cores)}. If this is another patient, start a new case."
        )
        # The arrival clock may have started again with the machine.
        self._faults, self._dropped_at, self._strangers, self._reported = {}, {}, {}, None
        self._notice = resume.arrival, text

    def is_due(self, arrival: float) -> bool:
        if self._reported is None:
            self._reported = arrival
        return arrival - self._reported >= PERIOD_S

    def report(self, arrival: float, case: Case, models: Mapping[Kind, ModelFolder]) -> Health:
        self._count(arrival)
        streams = {kind: self._stream(lane, models.get(kind)) for kind, lane in case.lanes.items()}
        problems = [text for since, text in self._faults.values() if arrival - since < _FAULT_SHOWN_S]
        problems += [
            f"The link {name} is down." for name, link in self._links.items() if link.state == "down"
        ]
        if case.book.problem and any(target.position_mm is None for target in case.book.placed):
            problems.append(case.book.problem)
        problems += [*self._silences(case), *self._unusable(case), *self._drops(case)]
        fresh = self._notice and arrival - self._notice[0] < _FAULT_SHOWN_S
        return Health(
            time=max((lane.time for lane in case.lanes.values() if lane.time is not None), default=None),
            devices=self._devices,
            links=dict(self._links),
            streams={str(kind): stream for kind, stream in streams.items()},
            problems=tuple(dict.fromkeys(problems)),
            notices=self._notice[1:] if self._notice and fresh else None,
        )

    def _count(self, arrival: float) -> None:
        before = self._devices
        self._devices = self._ledger.report(0.0 if self._reported is None else arrival - self._reported)
        self._reported = arrival
        for name, device in self._devices.items():
            new = Counter(device.dropped) - Counter(before[name].dropped if name in before else {})
            self._dropped_at |= {(name, reason): arrival for reason in new if reason not in _HARMLESS_DROPS}
        self._dropped_at = {key: at for key, at in self._dropped_at.items() if arrival - at < _DROP_SHOWN_S}
        self._strangers = {name: at for name, at in self._strangers.items() if arrival - at < _FAULT_SHOWN_S}

    def _is_flowing(self, device: str) -> bool:
        return device in self._devices and self._devices[device].rate_hz > 0

    def _silence(self, lane: StreamInput) -> str:
        device = lane.settings.device
        if device in self._devices:
            words = "Frames have stopped. Unfreeze the scanner, or check the link."
            others = [name for name in self._strangers if self._is_flowing(name)]
        else:
            words, others = f"No frames are coming from {device!r}.", list(self._strangers)
        return f"{words} These names did arrive: {', '.join(map(repr, others))}." if others else words

    def _silences(self, case: Case) -> Iterator[str]:
        """A scanner sends one stream at a time, and an operator freezes it at will."""
        lanes = case.lanes.values()
        unheard = [lane for lane in lanes if lane.settings.device not in self._devices]
        frozen = any(link.state == "frozen" for link in self._links.values())
        if not frozen and all(lane.stream.condition.status == "no_signal" for lane in lanes):
            flowing = [lane for lane in lanes if self._is_flowing(lane.settings.device)]
            for lane in flowing or [lane for lane in lanes if lane not in unheard] or unheard:
                yield (flowing and lane.stream.condition.reason) or self._silence(lane)
        if self._strangers:
            yield from map(self._silence, unheard)

    def _is_blind(self, lane: StreamInput) -> bool:
        return self._is_flowing(lane.settings.device) and lane.stream.condition.status in (
            "bad_signal",
            "tracking_lost",
        )

    def _unusable(self, case: Case) -> Iterator[str]:
        for kind, lane in case.lanes.items():
            if self._is_blind(lane):
                yield f"The {_TITLES[kind]} stream gives no results. {lane.stream.condition.reason}"

    def _drops(self, case: Case) -> Iterator[str]:
        explained = {lane.settings.device for lane in case.lanes.values() if self._is_blind(lane)}
        reasons: dict[str, list[str]] = {}
        for name, reason in sorted(self._dropped_at):
            if name not in explained:
                reasons.setdefault(name, []).append(reason.replace("_", " "))
        for name in list(reasons)[:_MOST_LISTED]:
            yield f"Messages from {name!r} are being dropped as {', '.join(reasons[name])}."

    def _stream(self, lane: StreamInput, model: ModelFolder | None) -> StreamHealth:
        condition, board = lane.stream.condition, self._boards[lane.kind]
        silent = condition.status == "no_signal" and not self._is_flowing(lane.settings.device)
        return StreamHealth(
            device=lane.settings.device,
            status=condition.status,
            reason=self._silence(lane) if silent else condition.reason,
            progress=condition.progress,
            bolus=lane.stream.bolus if isinstance(lane.stream, DceStream) else None,
            model=model.identity if model else None,
            simulated=model.manifest.simulated if model else None,
            maps_made=board.made,
            maps_discarded=board.discarded,
        )
