"""The books: for every device, received = used + dropped, by reason."""

from collections import Counter
from dataclasses import dataclass, field

from sonograde.streamer.limits import MAX_DEVICES, MAX_NAME_CHARS
from sonograde.streamer.results import DeviceHealth

OTHERS = "(others)"


@dataclass
class _Account:
    used: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    reported: int = 0
    index: int | None = None
    explained: int = 0
    """Messages dropped on the way in since the last index, which account for as much of a gap."""


class FrameCounters:
    def __init__(self, configured: set[str]) -> None:
        self._configured = configured
        self._accounts: dict[str, _Account] = {}

    def count(self, device: str, dropped: str | None = None) -> None:
        account = self._account(device)
        if dropped:
            account.dropped[dropped] += 1
        else:
            account.used += 1

    def never_arrived(self, device: str, reason: str, count: int) -> None:
        account = self._account(device)
        account.dropped[reason] += count
        account.explained += count

    def follow_index(self, device: str, index: int) -> None:
        """Count the frames that the sender numbered and we never saw."""
        account = self._account(device)
        if account.index is not None and (lost := index - account.index - 1 - account.explained) > 0:
            account.dropped["lost"] += min(lost, 1 << 31)
        account.index, account.explained = index, 0

    def report(self, elapsed_s: float) -> dict[str, DeviceHealth]:
        """Rates are over the time since the last report."""
        devices = {}
        for name, account in self._accounts.items():
            received = account.used + account.dropped.total()
            rate_hz = (received - account.reported) / elapsed_s if elapsed_s > 0 else 0.0
            account.reported = received
            devices[name] = DeviceHealth(
                received=received, used=account.used, dropped=dict(account.dropped), rate_hz=round(rate_hz, 1)
            )
        return devices

    def _account(self, device: str) -> _Account:
        name = device[:MAX_NAME_CHARS]
        if name not in self._accounts:
            if len(self._accounts) >= MAX_DEVICES and name not in self._configured:
                name = OTHERS
            self._accounts.setdefault(name, _Account())
        return self._accounts[name]
