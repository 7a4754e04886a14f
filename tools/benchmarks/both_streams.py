"""Measures the live service with a 640 × 480 contrast bolus at 25 Hz beside the RF stream."""

import itertools
import time
from collections.abc import Iterator

import numpy as np

from sonograde.adapters.links.wire import Received
from sonograde.models.folder import PHANTOM_MODELS
from sonograde.streamer.events import Mark
from sonograde.tools.benchmarks import rig
from sonograde.tools.benchmarks.measure import Measurement
from sonograde.tools.harness.viewer import Viewer
from sonograde.tools.simulator.dce import Bolus
from sonograde.tools.simulator.dce_patient import DcePatient
from sonograde.tools.simulator.dce_scanner import DceScanner
from sonograde.tools.simulator.rf_patient import Lesion

_INJECTION_S = 4.0


def run(quick: bool) -> Iterator[Measurement]:
    seconds, scanner = 40 if quick else _INJECTION_S + 122, DceScanner(640, 480, rate_hz=25)
    bolus = Bolus(DcePatient(3, (Lesion(0, 20, "4+3"),)), scanner, injection_s=_INJECTION_S)
    mark = Mark(arrival=rig.START_S + _INJECTION_S, what="bolus", time=rig.START_S + _INJECTION_S)
    events = rig.interleaved(rig.rf_events(rig.SCANNER, seconds), bolus.events(seconds, rig.START_S), [mark])
    site = rig.rf_site().model_copy(update={"dce": scanner.settings(model=PHANTOM_MODELS / "dce")})
    maps: dict[float, Received] = {}
    memory: dict[int, int] = {}
    with rig.serving(site) as service:
        process = service.usage()

        def note(received: Received) -> None:
            fields = received.fields
            if fields.get("name") == "dce.malignancy" and not fields.get("blank"):
                maps.setdefault(fields["time"], received)
            elif fields["type"] == "health":
                memory[int(time.monotonic())] = process.memory_info().rss

        with Viewer(service.results_url("zmq"), note) as viewer:
            both = rig.measure(service, viewer, "igtl", events)
            contrast_ms = viewer.latencies_ms("dce.malignancy", "Contrast")
    yield Measurement("Both streams: frames lost", both.lost, "", at_most=0, detail=str(both))
    with rig.serving(rig.rf_site()) as service:
        alone = rig.stream(service, "igtl", rig.rf_events(rig.SCANNER, 20))
    ratio = both.grade_ms[1] / alone.grade_ms[1]
    yield Measurement(
        "Both streams: grade, p99", ratio, "times RF alone", at_most=1.5, detail=f"alone: {alone}"
    )
    gaps_s = [b.arrival - a.arrival for a, b in itertools.pairwise(maps.values()) if not b.fields["final"]]
    detail = f"{np.median(contrast_ms):.0f} ms after the frame; the longest gap was {max(gaps_s):.2f} s"
    yield Measurement(
        "Contrast maps", round(1 / float(np.mean(gaps_s)), 1), "a second", at_least=2, detail=detail
    )
    if not quick:
        final = [*maps.values()][-1].fields["final"]
        yield Measurement(
            "Final contrast maps",
            contrast_ms[-1] if final else np.inf,
            "ms after the last frame",
            at_most=300,
        )
    sizes_mb = np.array([*memory.values()]) / 1e6
    thirds = ", ".join(f"{part.max():.0f}" for part in np.array_split(sizes_mb, 3))
    detail = f"the most in each third of the run: {thirds} MB"
    yield Measurement(
        "Both streams: memory, rings included", sizes_mb.max(), "MB", at_most=480, detail=detail
    )
