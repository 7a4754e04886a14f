"""A whole method, defined in this file alone, is served, recorded, replayed and exported.

The toy measures the mean grey level of the last five frames, and its model holds one threshold.
"""

import gc
import sys
import time
from collections import deque
from contextlib import ExitStack
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import ClassVar

import nrrd
import numpy as np
import pytest

from sonograde.adapters.export.findings import RunFindings
from sonograde.adapters.export.folder import export
from sonograde.adapters.export.summary import summary
from sonograde.adapters.links.client import open_receiver, open_sender
from sonograde.adapters.recording.check import check_recording
from sonograde.adapters.recording.entries import Checkpoint
from sonograde.adapters.recording.reader import Recording
from sonograde.adapters.site import load_site
from sonograde.models.errors import InputError
from sonograde.models.folder import Manifest, write_folder
from sonograde.streamer.built_in import METHODS
from sonograde.streamer.events import Frame, Mark, Target, Targets
from sonograde.streamer.method import MapSpec, Method
from sonograde.streamer.results import Map, Reading
from sonograde.streamer.settings import StreamSettings
from sonograde.streamer.stream import Condition, MapJob, Stream
from sonograde.streamer.transforms import grid_to_plane, to_plane
from sonograde.tools.harness.local_service import free_ports
from sonograde.tools.service import Service
from support.commands import rows_of
from support.igtl import Peer, results_in, visible_labels

FRAMES = 5


class EchoSettings(StreamSettings):
    pixel_mm: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Echo(Reading):
    type: ClassVar[str] = "echo"
    title: ClassVar[str] = "Echo"

    level: float | None = None
    dark: bool | None = None

    def label(self):
        return [f"{'dark' if self.dark else 'bright'} {self.level:.0f}"] if self.status == "ok" else []


class EchoStream(Stream):
    def __init__(self, settings, model, training):
        self._pixel_mm, self._model = settings.pixel_mm, model
        self._frames = deque(maxlen=FRAMES)
        self._stopped, self._interruptions, self._job = None, 0, None

    @property
    def condition(self):
        progress = len(self._frames) / FRAMES
        return self._stopped or Condition("ok" if progress == 1 else "filling", progress=progress)

    def take(self, placed):
        self._frames.append(placed)
        self._stopped = None
        if len(self._frames) == FRAMES:
            self._mean = np.mean([each.frame.pixels for each in self._frames], axis=0, dtype=np.float32)
            to_world = placed.plane_to_world @ grid_to_plane((0, 0), (self._pixel_mm, self._pixel_mm))
            level = Map(name="echo.level", time=placed.time, pixels=self._mean, index_to_world=to_world)
            self._job = MapJob(run=lambda: [level], intact=lambda: True)

    def interrupt(self, condition):
        self._frames.clear()
        self._stopped, self._job = condition, None
        self._interruptions += 1

    def readings(self, targets):
        return [self._read(target) for target in targets]

    def showing(self):
        return {"echo.level": self._interruptions} if self._job else {}

    def job(self):
        return self._job

    def _read(self, target):
        condition, newest = self.condition, self._frames[-1] if self._frames else None
        echo = Echo(
            target=target.name, time=newest and newest.time, status=condition.status, reason=condition.reason
        )
        if condition.status != "ok":
            return echo
        column, row, _ = (to_plane(newest.plane_to_world, target.position_mm) / self._pixel_mm).round()
        level = float(self._mean[int(row), int(column)])
        dark = level < self._model.manifest.settings["dark_below"]
        return replace(echo, level=level, dark=dark, model=self._model.identity, simulated=True)


ECHO = Method(
    name="echo",
    title="echo",
    settings=EchoSettings,
    load_model=lambda folder: folder,
    new_stream=EchoStream,
    reading=Echo,
    maps=(MapSpec("echo.level", "grey level", (0, 255)),),
    look_back=lambda settings: (0, FRAMES),
)
WITH_ECHO = (*METHODS, ECHO)

SITE = """
scanner = "toy"
reserve_gb = 0
[echo]
device = "Grey"
model = "model"
pixel_mm = 0.5
[[igtl]]
listen = "127.0.0.1:{}"
[zmq]
frames = "tcp://127.0.0.1:{}"
results = "tcp://127.0.0.1:{}"
"""
PIXELS = np.repeat(np.repeat([[40, 200]], 32, axis=0), 16, axis=1).astype(np.uint8)
"""16 mm square: dark on the left, and bright on the right."""


@pytest.fixture(scope="module", autouse=True)
def no_time_out():
    """On a busy machine, the stream could otherwise time out before the viewers had read it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sonograde.streamer.input.SILENCE_S", 600)
        yield


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Serves two targets and a core, and returns what the two links delivered."""
    folder, (igtl, frames, results) = tmp_path_factory.mktemp("echo"), free_ports(3)
    manifest = Manifest(kind="echo", scanner="toy", simulated=True, settings={"dark_below": 100})
    write_folder(folder / "model", manifest, {})
    (folder / "site.toml").write_text(SITE.format(igtl, frames, results))
    seen = SimpleNamespace(folder=folder, readings={}, map=None)
    with ExitStack() as stack:
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())  # the service tunes its process
        stack.callback(gc.unfreeze)
        service = Service(folder / "site.toml", WITH_ECHO)
        service.start()
        stack.callback(service.stop)
        viewer = stack.enter_context(Peer.connect(igtl))
        receiver = stack.enter_context(open_receiver(f"zmq://127.0.0.1:{results}"))
        scanner = stack.enter_context(open_sender(f"zmq://127.0.0.1:{frames}"))
        scanner.send(Targets(arrival=0, targets=(Target("left", (4, 8, 0)), Target("right", (12, 8, 0)))))
        for number in range(1, 9):
            scanner.send(Frame(arrival=0, device="Grey", time=number / 20, pixels=PIXELS))
        scanner.send(Mark(arrival=0, what="core", target="left"))
        deadline, cores = time.monotonic() + 60, []
        while not (cores and seen.map and len(seen.readings) == 2):
            received = receiver.receive(10)
            assert received and time.monotonic() < deadline
            if received.fields["type"] == "echo" and received.fields["status"] == "ok":
                seen.readings[received.fields["target"]] = received.fields
            elif received.fields["type"] == "map":
                seen.map = received
            cores = received.fields.get("cores", cores)
        seen.labels = viewer.until("SonogradeTargets", lambda points: "bright" in str(visible_labels(points)))
        seen.state = results_in(viewer.until("Sonograde", lambda state: '"level":200' in state.string))
    (seen.recording,) = (folder / "recordings").iterdir()
    return seen


def test_its_readings_and_maps_go_out_over_zeromq(served):
    levels = {name: (fields["level"], fields["dark"]) for name, fields in served.readings.items()}
    assert levels == {"left": (40, True), "right": (200, False)}
    assert served.map.fields["name"] == "echo.level"
    np.testing.assert_array_equal(served.map.pixels, PIXELS)


def test_its_readings_go_out_over_openigtlink(served):
    assert served.labels.names == ["left: dark 40 [simulated]", "right: bright 200 [simulated]"]
    assert [each["level"] for each in served.state if each["type"] == "echo"] == [40, 200]


def test_its_recording_holds_its_settings_model_and_readings(served):
    recording = Recording(served.recording, WITH_ECHO)
    assert recording.site.echo.pixel_mm == 0.5
    assert recording.models == {"echo": served.readings["left"]["model"]}
    assert {each.level for each in recording.entries(Echo) if each.status == "ok"} == {40, 200}
    *_, checkpoint = recording.entries(Checkpoint)
    assert checkpoint.snapshot.findings.cores[0].others["echo"].level == 40
    assert recording.losses == []


def test_its_replay_passes_the_check_and_a_changed_setting_fails_it(served):
    recording = Recording(served.recording, WITH_ECHO)
    outcome = check_recording(recording)
    assert outcome.passed and outcome.same > 16 and outcome.maps and not outcome.unverifiable
    site = load_site(served.folder / "site.toml", WITH_ECHO)
    coarse = site.model_copy(update={"echo": site.echo.model_copy(update={"pixel_mm": 1.0})})
    assert ("echo 'right'", "level") in check_recording(recording, coarse).fields


def test_its_readings_and_map_are_exported(served, tmp_path):
    run = RunFindings(WITH_ECHO)
    check_recording(Recording(served.recording, WITH_ECHO), on_result=run.take)
    export(run, tmp_path)
    rows = [(row["target"], row["number"], row["echo_level"]) for row in rows_of(tmp_path / "targets.csv")]
    assert rows == [("left", "1", "40.0"), ("right", "", "200.0")]
    np.testing.assert_array_equal(nrrd.read(str(tmp_path / "echo.level.nrrd"), index_order="C")[0][0], PIXELS)
    assert (tmp_path / "echo.level.png").read_bytes().startswith(b"\x89PNG")
    assert "  Echo: dark 40" in summary(run) and "  Echo: bright 200" in summary(run)


def test_without_the_method_its_section_is_refused(served):
    with pytest.raises(InputError, match="`echo` is not a setting"):
        load_site(served.folder / "site.toml")
