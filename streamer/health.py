"""The once-a-second account of how the service is doing."""

from collections.abc import Mapping

from sonograde.models.folder import Kind, ModelFolder
from sonograde.streamer.events import LinkChange
from sonograde.streamer.lane import Lane
from sonograde.streamer.ledger import Ledger
from sonograde.streamer.maps import MapBoard
from sonograde.streamer.results import DeviceHealth, Health, LinkHealth, StreamHealth

PERIOD_S = 1.0
_FAULT_SHOWN_S = 60.0


class HealthKeeper:
    def __init__(self, ledger: Ledger, boards: Mapping[Kind, MapBoard]) -> None:
        self._ledger, self._boards = ledger, boards
        self._links: dict[str, LinkHealth] = {}
        self._faults: dict[str, tuple[float, str]] = {}
        self._reported: float | None = None

    def link_changed(self, change: LinkChange) -> None:
        detail = change.detail or None
        self._links[change.link] = LinkHealth(state=change.state, peers=change.peers, detail=detail)

    def fault(self, where: str, text: str, arrival: float) -> None:
        self._faults[where] = (arrival, text)

    def mended(self, where: str) -> None:
        self._faults.pop(where, None)

    def is_due(self, arrival: float) -> bool:
        if self._reported is None:
            self._reported = arrival
        return arrival - self._reported >= PERIOD_S

    def report(
        self, arrival: float, lanes: Mapping[Kind, Lane], models: Mapping[Kind, ModelFolder]
    ) -> Health:
        devices = self._ledger.report(0.0 if self._reported is None else arrival - self._reported)
        self._reported = arrival
        streams = {kind: self._stream(lane, models.get(kind), devices) for kind, lane in lanes.items()}
        problems = [text for since, text in self._faults.values() if arrival - since < _FAULT_SHOWN_S]
        problems += [
            f"The link {name} is down." for name, link in self._links.items() if link.state == "down"
        ]
        # A scanner sends one stream at a time, and an operator freezes it at will.
        frozen = any(link.state == "frozen" for link in self._links.values())
        if not frozen and all(stream.status == "no_signal" for stream in streams.values()):
            problems += [stream.reason for stream in streams.values() if stream.reason]
        return Health(
            time=max((lane.time for lane in lanes.values() if lane.time is not None), default=None),
            devices=devices,
            links=dict(self._links),
            streams={str(kind): stream for kind, stream in streams.items()},
            problems=tuple(problems),
        )

    def _stream(
        self, lane: Lane, model: ModelFolder | None, devices: Mapping[str, DeviceHealth]
    ) -> StreamHealth:
        condition, device, board = lane.stream.condition, lane.settings.device, self._boards[lane.kind]
        reason = condition.reason
        if condition.status == "no_signal" and not (device in devices and devices[device].rate_hz):
            reason = f"No frames are coming from {device!r}."
            if others := [repr(name) for name in devices if name != device]:
                reason += f" These names did arrive: {', '.join(others[:12])}."
        return StreamHealth(
            device=device,
            status=condition.status,
            reason=reason,
            progress=condition.progress,
            model=model.identity if model else None,
            simulated=model.manifest.simulated if model else None,
            maps_made=board.made,
            maps_discarded=board.discarded,
        )
