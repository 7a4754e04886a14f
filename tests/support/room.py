"""A small biopsy room for tests of the engine: one narrow RF sector over one lesion."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

from sonograde.models.folder import PHANTOM_MODELS, read_folder
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import Frame, Pose, Target, Targets, Tick
from sonograde.streamer.results import Grade, Health, Map
from sonograde.streamer.settings import Settings
from sonograde.streamer.state import State
from sonograde.tools.simulator.rf import Hold, RfScanner
from sonograde.tools.simulator.rf_patient import Lesion, RfPatient

SCANNER = RfScanner.sector(16)
LESION = (0.0, 20.0, 0.0)
TRACKED = {"pose": "Probe", "calibration": tuple(np.eye(4).ravel())}


@cache
def hold_pixels():
    hold = Hold(RfPatient(5, (Lesion(0, 20, "4+4", 6),)), SCANNER, drift_mm=0.01)
    return [pixels for _, pixels in hold.frames(20)]


def rigid(degrees, shift_mm):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    matrix[:3, 3] = shift_mm
    return matrix


def settings(registration=None, dce=None, **rf):
    return Settings(scanner="phantom", registration=registration, rf=SCANNER.settings(**rf), dce=dce)


def models():
    return {"rf": read_folder(PHANTOM_MODELS / "rf")}


class Room:
    """Feeds an engine, and keeps what a viewer would hold."""

    def __init__(self, site=None, **options):
        self.engine = Engine(site or settings(), models(), **options)
        self.state, self.results = State(), []
        self.now, self.scanner_ahead_s, self.sent = 50.0, 1000.0, 0

    def push(self, event):
        return self.note(self.engine.push(event))

    def note(self, results):
        self.state.update(results)
        self.results += results
        return results

    def send(self, kind, **fields):
        return self.push(kind(arrival=self.now, **fields))

    def target(self, position=LESION, **fields):
        return self.send(Targets, targets=(Target("T", tuple(position), **fields),))

    def pose(self, matrix, device="Probe", **fields):
        return self.send(
            Pose, device=device, matrix=matrix, **{"time": self.now + self.scanner_ahead_s} | fields
        )

    def scan(self, count, before=None, after=None, **fields):
        """`before` and `after` are called around each frame."""
        for _ in range(count):
            self.now += 1 / SCANNER.rate_hz
            pixels = hold_pixels()[self.sent % len(hold_pixels())]
            self.sent += 1
            if before:
                before()
            frame = Frame(arrival=self.now, device="RF", time=self.now + self.scanner_ahead_s, pixels=pixels)
            self.push(replace(frame, **fields))
            if after:
                after()
        return self.grade

    def wait(self, seconds):
        self.now += seconds
        return self.send(Tick)

    def draw(self):
        self.note(self.engine.drain())

    @property
    def grade(self) -> Grade:
        return self.state.get("grade", "T")

    def map(self, name="rf.malignancy") -> Map:
        return self.state.get("map", name)

    def health(self) -> Health:
        return self.wait(1)[-1]
