"""Plays one case after another with random faults, and measures the service after each."""

import logging
import math
import random
import subprocess
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil

from sonograde.adapters.links.client import open_sender
from sonograde.adapters.links.replay import paced
from sonograde.adapters.links.wire import Received
from sonograde.models.pathology import parse_pathology
from sonograde.streamer.events import Event, Frame, Mark
from sonograde.tools.harness.local_service import SONOGRADE
from sonograde.tools.harness.soak.faulty_peers import FAULTS, FaultyPeers
from sonograde.tools.harness.soak.night import NightReport, play_night
from sonograde.tools.harness.soak.skipping_clock import SkippingService
from sonograde.tools.harness.viewer import Viewer, median_and_p99
from sonograde.tools.simulator.dce import DceFaults
from sonograde.tools.simulator.dce_scanner import DceScanner
from sonograde.tools.simulator.procedure import Procedure, SimulatedTarget
from sonograde.tools.simulator.rf import Faults, RfScanner

CASE_S = 30 * 60
"""The length of one patient's appointment. The time in it that is not spent scanning is skipped."""
PROCEDURE = Procedure(
    spots=(
        SimulatedTarget("T1", 0, 9, "benign"),
        SimulatedTarget("T2", 0, 20, "3+4", radius_mm=3.5),
        SimulatedTarget("T3", 0, 31, "4+4", radius_mm=3.5),
    ),
    rf=RfScanner.sector(24),
    dce=DceScanner(),
    cores_a_target=4,
    hold_s=25,
)
_CLOCK_STEPS_S = {"clock step back": -3.0037, "clock step forward": 3600.0037}
_RECORDED_S = 0.5
"""Every result that the service has sent is in its recording after this long."""
_FAULTY_PEER_ODDS, _FAULTY_FRAME_ODDS = 1 / 500, 1 / 1500
_MAX_FAULTY_PEERS = 24  # under the limit on clients, which would turn our own sender away


@dataclass(frozen=True)
class CaseReport:
    """What was counted and measured during one case."""

    frames: int
    grades: Counter[tuple[str, str]]
    """The number of `ok` grades, by the simulated truth and the grade that was given."""
    cores: int
    """The number of cores in the service's findings after the last frame."""
    recordings: int
    grade_median_ms: float
    grade_p99_ms: float
    busy_mb: float
    """The service's memory at the end of the case, which includes its rings."""
    after_mb: float
    """Its memory once it has finished with the case."""
    threads: int
    handles: int
    recording_checks: bool


class GradeCounter:
    """Counts the `ok` grades that a viewer gets, by the simulated truth and the grade that was given."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()
        self._truth = {spot.name: str(parse_pathology(spot.gleason).grade) for spot in PROCEDURE.spots}

    def __call__(self, received: Received) -> None:
        if grade := received.fields.get("grade"):
            self._counts[self._truth.get(received.fields["target"], "no target"), grade] += 1

    def take(self) -> Counter[tuple[str, str]]:
        """Return the counts since the last call."""
        counts, self._counts = self._counts, Counter()
        return counts


class ClinicDay:
    """Plays cases to a service, and keeps their reports and a count of the faults that it caused."""

    def __init__(
        self,
        service: SkippingService,
        viewer: Viewer,
        grade_counter: GradeCounter,
        recordings: Path,
        seed: int,
        hold_s: float,
    ) -> None:
        self._service, self._viewer, self._recordings = service, viewer, recordings
        self._grade_counter = grade_counter
        self._random, self._hold_s = random.Random(seed), hold_s
        self.faults: Counter[str] = Counter()
        self.cases: list[CaseReport] = []
        self.resumed: list[bool] = []
        """For each kill, whether the case went on with its cores."""
        self.night: NightReport | None = None

    def play_case(self, speed: float, kills: int = 0, then_night: bool = False) -> CaseReport:
        """Play one case, killing the service `kills` times. With `then_night`, the scanner is left
        running."""
        number, viewer = len(self.cases) + 1, self._viewer
        url, events = self._service.frames_url(("zmq", "igtl")[number % 2]), self._events(number)
        seconds = replace(PROCEDURE, hold_s=self._hold_s).holds_end_s
        frames = 0
        for kill_s in sorted(self._random.uniform(0, seconds + PROCEDURE.bolus_s) for _ in range(kills)):
            frames += self._play(url, _until(events, number * CASE_S + kill_s), speed)
            self._kill()
        frames += self._play(url, events, speed)
        busy_mb, cores = _own_bytes(self._service.usage()) / 1e6, self._cores()
        latencies = viewer.latencies_ms("grade", "RF")
        recorded = list(self._recordings.glob("*.mcap"))
        if then_night:
            self.night = play_night(self._service, viewer, PROCEDURE, self._recordings, speed)
        self._next_case(url, 3)  # for the recording to be closed and synced, and peers' threads to end
        recording_checks = all([*map(_check_and_delete, list(self._recordings.glob("*.mcap")))])
        # The service returns its free memory once, a second into a case. A slow disk may still have held the
        # last case's frames then, so memory is read after one more case, which is empty.
        self._next_case(url, 1.5)
        viewer.forget_times()
        median_ms, p99_ms = median_and_p99(latencies)
        process = self._service.usage()
        report = CaseReport(
            frames=frames,
            grades=self._grade_counter.take(),
            cores=len(cores),
            recordings=len(recorded),
            grade_median_ms=median_ms,
            grade_p99_ms=p99_ms,
            busy_mb=busy_mb,
            after_mb=_own_bytes(process) / 1e6,
            threads=process.num_threads(),
            handles=process.num_handles() if psutil.WINDOWS else process.num_fds(),
            recording_checks=recording_checks,
        )
        self.cases.append(report)
        return report

    def _next_case(self, url: str, wait_s: float) -> None:
        with open_sender(url) as sender:
            sender.send(Mark(arrival=0, what="case"))
        self._viewer.wait(lambda: False, wait_s)

    def _play(self, url: str, events: Iterator[Event], speed: float) -> int:
        """Send the events among faulty peers. Returns the number of frames once the service has them all."""
        viewer, faulty_peers = self._viewer, 0
        sent_before = viewer.sent.total()
        with open_sender(url) as sender, FaultyPeers(self._service) as peers:
            for event in paced(events, speed):
                viewer.send(sender, event)
                if faulty_peers < _MAX_FAULTY_PEERS and self._random.random() < _FAULTY_PEER_ODDS:
                    faulty_peers += 1
                    peers.send_fault(self._choose(FAULTS), die=self._random.random() < 0.5)
            viewer.wait_for_accounts()
        return viewer.sent.total() - sent_before

    def _kill(self) -> None:
        viewer = self._viewer
        viewer.wait(lambda: False, _RECORDED_S)
        case, cores = viewer.latest["scene", ""]["case"], self._cores()
        self.faults["kill"] += 1
        self._service.kill()
        viewer.wait(lambda: False, 0.5)  # for its last results
        viewer.latest.clear()
        viewer.sent.clear()  # the new process counts from nothing
        self._service.start()
        viewer.wait(lambda: ("health", "") in viewer.latest, 10)
        scene = viewer.latest.get(("scene", ""), {})
        self.resumed.append((scene.get("resumed"), scene.get("case"), self._cores()) == (True, case, cores))

    def _cores(self) -> list[tuple[str, str | None]]:
        """Return each core's target and grade, from the newest findings."""
        cores = self._viewer.latest.get(("findings", ""), {}).get("cores", [])
        return [(core["target"]["name"], core.get("hold", {}).get("grade")) for core in cores]

    def _events(self, number: int) -> Iterator[Event]:
        at_s = self._random.uniform(10, 100)
        span = ((at_s, at_s + 1),)
        bolus_faults = {
            "flash": DceFaults(flashes=span),
            "gap": DceFaults(lost=span),
            "breathing": DceFaults(2),
        }
        procedure = replace(
            PROCEDURE,
            seed=number,
            hold_s=self._hold_s,
            hold_faults=lambda hold: self._hold_faults(),
            bolus_faults=bolus_faults[self._choose(tuple(bolus_faults))],
        )
        start = number * CASE_S
        forward_at = start + self._random.uniform(0, procedure.holds_end_s)
        stepped_s = 0.0
        for event in procedure.events(start):
            if event.arrival > forward_at:
                forward_at = math.inf
                stepped_s += _CLOCK_STEPS_S[self._choose(("clock step forward",))]
            if isinstance(event, Frame) and self._random.random() < _FAULTY_FRAME_ODDS:
                fault = self._choose(("NaN frame", "zoom", "wild timestamp", *_CLOCK_STEPS_S))
                stepped_s += _CLOCK_STEPS_S.get(fault, 0)
                event = _with_fault(event, fault)
            if isinstance(event, Frame | Mark) and event.time is not None:
                event = replace(event, time=event.time + stepped_s)
            yield event

    def _hold_faults(self) -> Faults:
        at_s = self._random.uniform(2, self._hold_s)
        span, frame = ((at_s, at_s + 1),), round(at_s * PROCEDURE.rf.rate_hz)
        faults = {
            "probe moves": Faults(moves=span),
            "probe lifts": Faults(lifts=span),
            "freeze": Faults(freezes=span),
            "gain step": Faults(gain_steps=((at_s, 3),)),
            "lost frames": Faults(lost=tuple(range(frame, frame + self._random.randint(1, 6)))),
            "jitter": Faults(jitter_s=0.003),
        }
        return faults[self._choose(tuple(faults))]

    def _choose(self, faults: tuple[str, ...]) -> str:
        fault = self._random.choice(faults)
        self.faults[fault] += 1
        return fault


def _until(events: Iterator[Event], arrival: float) -> Iterator[Event]:
    """Yield events up to and including the first that arrives at this time. The rest stay in the iterator."""
    for event in events:
        yield event
        if event.arrival >= arrival:
            return


def _own_bytes(process: psutil.Process) -> int:
    """Return the resident memory without shared libraries, whose pages the system drops and reloads."""
    memory = process.memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


def _with_fault(frame: Frame, fault: str) -> Frame:
    if fault == "wild timestamp":
        return replace(frame, time=frame.time + 10_000)
    if fault == "NaN frame":
        return replace(frame, pixels=np.full(frame.pixels.shape, np.nan, np.float32))
    return replace(frame, pixels=frame.pixels[:, ::2].copy()) if fault == "zoom" else frame


def _check_and_delete(recording: Path) -> bool:
    check = subprocess.run([*SONOGRADE, "analyze", str(recording), "--check"], capture_output=True)
    if check.returncode:
        logging.getLogger(__name__).error("%s", (check.stdout + check.stderr).decode(errors="replace"))
    recording.unlink()
    return not check.returncode
