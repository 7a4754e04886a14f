"""Measures opening, jumping and playing in `sonograde review`, its first contrast curve, and its memory.

One recording is a whole tracked procedure in frames of full size. Two more, a short and a long one, repeat
ten simulated seconds: a hold on five targets, and a core. Their grades and maps are the engine's, at full
size. Their frames are cut down to a few samples, since a jump reads none.
"""

import json
import random
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from http.client import HTTPConnection
from itertools import chain, count
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import psutil

from sonograde.adapters.recording.batches import RecordBatch
from sonograde.adapters.recording.case_file import CaseFile
from sonograde.adapters.recording.entries import Checkpoint, Closing, Entry, Opening
from sonograde.adapters.recording.reader import Recording
from sonograde.adapters.site import Site
from sonograde.models.folder import PHANTOM_MODELS
from sonograde.streamer.events import Event, Mark, Target, Targets
from sonograde.tools.benchmarks import browser
from sonograde.tools.benchmarks.measure import Measurement
from sonograde.tools.benchmarks.recordings import ONE_CORE, record_procedure
from sonograde.tools.harness.local_service import SONOGRADE
from sonograde.tools.simulator.dce_scanner import DceScanner
from sonograde.tools.simulator.fusion import centre_mm
from sonograde.tools.simulator.rf import Hold, RfScanner
from sonograde.tools.simulator.rf_patient import RfPatient

_PART_S = 10
_JUMPS = 30
_PLAYED_S = 6
_PULL = json.dumps({"maps": ["rf.bmode", "rf.malignancy", "rf.confidence"]})
_JUMP_IN_PAGE = """async (at_s) => {
    const { store } = await import("./store.js");
    const nextFrame = () => new Promise(requestAnimationFrame);
    const slider = document.getElementById("scrub");
    const start = performance.now();
    slider.value = at_s;
    slider.dispatchEvent(new Event("input"));
    while (Math.abs(store.review.at_s - at_s) > 1e-3) await nextFrame();
    await nextFrame(); // the page has drawn by the end of the frame before this one
    await nextFrame();
    if (!store.maps.has("rf.bmode")) throw new Error("there is no picture");
    return (performance.now() - start) / 1000;
}"""


def run(quick: bool) -> Iterator[Measurement]:
    yield from _whole_procedure()
    yield from _long_recording(5 if quick else 20)


def _whole_procedure() -> Iterator[Measurement]:
    procedure = replace(
        ONE_CORE, rf=RfScanner(lines=256, samples=2048), dce=DceScanner(640, 480), hold_s=8, bolus_s=75
    )
    with tempfile.TemporaryDirectory() as name:
        path = record_procedure(Path(name), procedure.site(None), procedure.events(0)).path
        with _reviewing(path) as (url, process):
            yield _opening("hold of 256 × 2048 and a bolus of 640 × 480", path, process)
            x, y, z = centre_mm(procedure.spots[0])
            query = {"at": procedure.holds_end_s + procedure.bolus_s, "x": x, "y": y, "z": z}
            first_s, next_s = (_fetch(url, "curve", query, b"measured_db") for _ in range(2))
            detail = f"the next takes {next_s:.3f} s"
            yield Measurement("its first curve, asked for at once", first_s, "s", detail=detail)
            if browser.has_chromium():
                with browser.console_page(url) as page:
                    page.keyboard.press("Space")
                    page.wait_for_timeout(1000 * (procedure.holds_end_s - _PLAYED_S - 1))
                    drawn = browser.count_pictures(page)
                    page.wait_for_timeout(1000 * _PLAYED_S)
                    rate_hz, detail = drawn() / _PLAYED_S, f"of {procedure.rf.rate_hz:g} frames a second"
                yield Measurement(
                    "playing it: pictures drawn by Chromium", rate_hz, "a second", detail=detail
                )


def _long_recording(minutes: int) -> Iterator[Measurement]:
    work = f"{minutes}-minute recording"
    with tempfile.TemporaryDirectory() as name:
        part = _record_part(Path(name))
        with _reviewing(_repeat(part, minutes * 6)) as (url, process):
            for at_s in _times(minutes * 6):
                _fetch_moment(url, at_s)
            short = process.memory_info().rss
        path = _repeat(part, minutes * 60)
        with _reviewing(path) as (url, process):
            yield _opening(work, path, process)
            times_s = _times(minutes * 60)
            yield _slowest(f"a jump in a {work}, to its last byte", [_fetch_moment(url, t) for t in times_s])
            long = process.memory_info().rss
            if browser.has_chromium():
                with browser.console_page(url) as page:
                    drawn_s = [page.evaluate(_JUMP_IN_PAGE, at_s) for at_s in times_s]
                yield _slowest("the same, until Chromium has drawn it", drawn_s)
    detail = f"{long / 1e6:.0f} MB, and {short / 1e6:.0f} MB for a tenth of the length"
    yield Measurement(
        "memory to review ten times the length", long / short, "times", at_most=1.1, detail=detail
    )


def _opening(what: str, path: Path, process: psutil.Process) -> Measurement:
    detail = f"{path.stat().st_size / 1e6:.0f} MB, start-up included"
    return Measurement(f"opening a {what}", sum(process.cpu_times()[:2]), "s of CPU", detail=detail)


def _slowest(work: str, seconds: list[float]) -> Measurement:
    detail = f"the slowest of {len(seconds)}; the median is {statistics.median(seconds):.3f} s"
    return Measurement(work, max(seconds), "s", at_most=0.3, detail=detail)


def _times(duration_s: int) -> list[float]:
    generator = random.Random(1)
    return [round(generator.uniform(1, duration_s - 1), 2) for _ in range(_JUMPS)]


def _record_part(folder: Path) -> Recording:
    scanner = RfScanner()
    site = Site(scanner="phantom", rf=scanner.settings(model=PHANTOM_MODELS / "rf"))
    targets = Targets(arrival=0, targets=tuple(Target(f"T{x}", (x, 20, 0)) for x in range(-8, 9, 4)))
    frames = Hold(RfPatient(1), scanner).events(_PART_S)
    core = Mark(arrival=_PART_S, what="core", target="T0")
    return record_procedure(folder, site, chain([targets], frames, [core]), pixels=slice(4))


def _repeat(part: Recording, duration_s: int) -> Path:
    """Write the part's entries again and again, with later arrivals, as often as the service writes."""
    entries = [each for each in part.entries() if not isinstance(each, Opening | Checkpoint | Closing)]
    file, writes, per_write = (
        CaseFile(part.path.parent, part.opening),
        count(1),
        len(entries) // (5 * _PART_S),
    )
    for start_s in range(0, duration_s, _PART_S):
        later: list[Entry] = [
            replace(each, arrival=each.arrival + start_s) if isinstance(each, Event) else each
            for each in entries
        ]
        for first in range(0, len(later), per_write):
            file.write([RecordBatch(part.opening, next(writes), tuple(later[first : first + per_write]))])
    file.close([])
    return file.path


@contextmanager
def _reviewing(path: Path) -> Iterator[tuple[str, psutil.Process]]:
    command = [*SONOGRADE, "review", str(path), "--no-browser"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as process:
        assert process.stderr
        try:
            found = next(filter(None, (re.search(r"http://\S+", line) for line in process.stderr)), None)
            if found is None:
                raise OSError("`sonograde review` did not start.")
            yield found[0], psutil.Process(process.pid)
        finally:
            process.terminate()


def _fetch_moment(url: str, at_s: float) -> float:
    return _fetch(url, "moment", {"at": at_s, "pull": _PULL}, b'"rf.bmode"')


def _fetch(url: str, address: str, query: Mapping[str, object], expected: bytes) -> float:
    """Return the seconds that an answer takes to come, which must hold what is expected."""
    start = time.perf_counter()
    connection = HTTPConnection(urlsplit(url).netloc)
    connection.request("GET", f"/{address}?{urlencode(query)}")
    if expected not in connection.getresponse().read():
        raise OSError(f"The review's {address} at {query['at']} s lacks {expected.decode()}.")
    return time.perf_counter() - start
