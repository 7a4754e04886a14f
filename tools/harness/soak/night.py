"""Simulates a scanner that is left running overnight after the last patient, with no `case` mark."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sonograde.adapters.links.client import open_sender
from sonograde.adapters.links.replay import paced
from sonograde.streamer.events import Frame, Target, Targets
from sonograde.tools.harness.soak.skipping_clock import SkippingService
from sonograde.tools.harness.viewer import Viewer
from sonograde.tools.simulator.procedure import Procedure

NIGHT_S = 12 * 3600
_STRETCHES, _STRETCH_S = 12, 25.0
"""Frames are sent in this many stretches of this length. The service's clock skips the time between."""
_RATE_HZ = 20


@dataclass(frozen=True)
class NightReport:
    sent_s: float
    recorded_s: float
    """How much the recordings grew, in seconds of these frames."""
    forgot_patient: bool
    """Whether the morning began with a new case, no cores, and no reading at a new target."""


def play_night(
    service: SkippingService, viewer: Viewer, procedure: Procedure, recordings: Path, speed: float
) -> NightReport:
    """Send a night of noise, and then the next patient's first target."""
    case, bytes_before, bytes_sent = viewer.latest["scene", ""]["case"], _size(recordings), 0
    with open_sender(service.frames_url("zmq")) as sender:
        for stretch in range(_STRETCHES):
            # Nothing is graded, so the service can take these faster.
            for frame in paced(_noise(procedure, stretch), 4 * speed):
                assert isinstance(frame, Frame)
                viewer.send(sender, frame)
                bytes_sent += frame.pixels.nbytes
            viewer.wait_for_accounts()
            service.skip(NIGHT_S / _STRETCHES)
        recorded = (_size(recordings) - bytes_before) / bytes_sent
        spot = procedure.spots[-1]
        sender.send(Targets(arrival=0, targets=(Target("Morning", (spot.x_mm, spot.y_mm, 0)),)))
        viewer.wait(lambda: ("perfusion", "Morning") in viewer.latest, 10)
    latest = viewer.latest
    readings = [latest.get((kind, "Morning"), {"status": "ok"}) for kind in ("grade", "perfusion")]
    return NightReport(
        sent_s=_STRETCHES * _STRETCH_S,
        recorded_s=_STRETCHES * _STRETCH_S * recorded,
        forgot_patient=latest["scene", ""]["case"] > case
        and not latest["findings", ""]["cores"]
        and all(each["status"] != "ok" and "last" not in each for each in readings),
    )


def _noise(procedure: Procedure, stretch: int) -> Iterator[Frame]:
    """Yield one stretch of frames: a dark contrast picture, or RF with the probe in air, in turn."""
    random, site = np.random.default_rng(stretch), procedure.site(None)
    assert site.rf and site.dce
    for number in range(round(_STRETCH_S * _RATE_HZ)):
        if stretch % 2:
            device, shape = site.rf.device, (procedure.rf.lines, procedure.rf.samples)
            pixels = random.normal(0, 8, shape).astype(np.int16)
        else:
            device, shape = site.dce.device, (procedure.dce.rows, procedure.dce.columns)
            pixels = random.integers(0, 12, shape, np.uint8)
        time = 1e6 + stretch * NIGHT_S / _STRETCHES + number / _RATE_HZ
        yield Frame(arrival=time, device=device, time=time, pixels=pixels)


def _size(recordings: Path) -> int:
    return sum(path.stat().st_size for path in recordings.glob("*.mcap"))
