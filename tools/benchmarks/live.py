"""Measures the live service on 256 × 2048 frames at 30 Hz, with five targets and recording on."""

import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from sonograde.adapters.links.address import Address
from sonograde.adapters.links.igtl.client import IgtlReceiver
from sonograde.adapters.links.igtl.sending import message_for
from sonograde.adapters.links.replay import paced
from sonograde.streamer.events import Event
from sonograde.tools.benchmarks import rig
from sonograde.tools.benchmarks.measure import Measurement
from sonograde.tools.benchmarks.rf import scipy_ms
from sonograde.tools.harness.local_service import free_ports
from sonograde.tools.harness.viewer import Viewer, median_and_p99


def run(quick: bool) -> Iterator[Measurement]:
    events = rig.rf_events(rig.SCANNER, seconds=8 if quick else 30)
    runs, baseline_ms = {}, scipy_ms()
    for link, name in (("zmq", "ZeroMQ"), ("igtl", "OpenIGTLink")):
        with rig.serving(rig.rf_site()) as service:
            runs[link] = ours = rig.stream(service, link, events)
        yield Measurement(f"{name}: frames lost", ours.lost, "", at_most=0, detail=str(ours))
        yield Measurement(f"{name}: grade, median", ours.grade_ms[0], "ms")
        yield _under_scipy(f"{name}: grade, p99", ours.grade_ms[1], baseline_ms, at_least=30)
        yield Measurement(f"{name}: frames with a whole-image map", ours.mapped_percent, "%", at_least=99)
        yield _under_scipy(f"{name}: map, p99", ours.map_ms[1], baseline_ms, at_least=8)
    fast = replace(rig.SCANNER, rate_hz=60)
    with rig.serving(rig.rf_site(fast)) as service:
        ours = rig.stream(service, "igtl", rig.rf_events(fast, seconds=8 if quick else 30))
    yield Measurement(
        "At 60 a second: frames mapped", ours.mapped_percent, "%", at_least=99, detail=str(ours)
    )
    grade_ms, map_ms, answered = _plain_script(events)
    detail = f"the script: grade {grade_ms:.0f} ms, map {map_ms:.0f} ms, {answered} frames answered"
    ours = runs["igtl"]
    yield Measurement(
        "Grade latency", grade_ms / ours.grade_ms[0], "times under a plain script's", 20, detail=detail
    )
    yield Measurement("Map latency", map_ms / ours.map_ms[0], "times under a plain script's", 5)


def _under_scipy(work: str, ms: float, baseline_ms: float, at_least: float) -> Measurement:
    detail = f"{ms:.1f} ms against {baseline_ms:.0f} for one window's spectra"
    return Measurement(work, baseline_ms / ms, "times under scipy's", at_least=at_least, detail=detail)


class _OneConnection(IgtlReceiver):
    """A client that both sends and receives, because pyigtl's server accepts only one."""

    def send(self, event: Event) -> None:
        with self._connection.dup() as connection:  # with a time-out of its own
            connection.settimeout(10)
            connection.sendall(message_for(event))


def _plain_script(events: Sequence[Event]) -> tuple[float, float, int]:
    """Return the baseline's median grade and map latency in ms, and how many frames it answered."""
    (port,) = free_ports(1)
    command = [sys.executable, "-P", "-m", "sonograde.tools.benchmarks.plain_script", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as script:
        try:
            assert script.stdout
            script.stdout.readline()
            client = _OneConnection(Address("127.0.0.1", port))
            with Viewer(client) as viewer:
                for event in paced(events, 1):
                    viewer.send(client, event)
                time.sleep(0.5)
        finally:
            script.kill()
    grades, maps = viewer.latencies_ms("grade", "RF"), viewer.latencies_ms("rf.malignancy", "RF")
    return median_and_p99(grades)[0], median_and_p99(maps)[0], len(grades)
