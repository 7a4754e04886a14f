"""A console whose state the test writes by hand, and results to write into it."""

import json
import struct
import threading
import urllib.error
import urllib.request
import zlib
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
from websockets.sync.client import connect

from sonograde.adapters.console.server import Console
from sonograde.adapters.console.settings import ConsoleSettings
from sonograde.streamer.results import Core, Findings, Grade, Health, Map, PlacedTarget, Scene, StreamHealth
from sonograde.streamer.state import State
from sonograde.streamer.transforms import grid_to_plane

HOSTILE = "<img src=x onerror=alert(1)>"


class HandFed:
    """Stands where the scheduler does. Like it, it publishes the state again and again until it stalls."""

    def __init__(self, **settings):
        self.state, self.events, self.curve_requests = State(), [], []
        self.curve, self.reload, self.stalled, self.tls = None, lambda: "Reloaded.", False, None
        self.refusal, self.busy, self.answers = None, False, []
        settings = ConsoleSettings(**{"listen": "127.0.0.1:0"} | settings)
        self.console = Console(
            settings,
            self.events.append,
            self.state,
            *[self._curve_at] * 2,
            self._command,
            lambda: self.reload(),
        )
        self.url = self.console.url
        self._lock, self._closed = threading.Lock(), threading.Event()
        self.publish(scene(), health())
        threading.Thread(target=self._beat, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed.set()
        self.console.close()

    def publish(self, *results):
        with self._lock:
            self.state.update(results)
            self.console.publish(results)

    def request(self, path, body=None, **headers):
        """Returns the status, the text and the headers. A dictionary is posted as JSON."""
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self.tls)
        )
        try:
            response = opener.open(urllib.request.Request(self.url + path, data, headers), timeout=30)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            return response.status, response.read().decode(), response.headers

    def viewer(self, **options):
        return connect(f"ws{self.url[4:]}stream", ssl=self.tls, proxy=None, max_size=None, **options)

    def _beat(self):
        while not self._closed.wait(0.25):
            with self._lock:
                if not self.stalled:
                    self.state.update([Health(**vars(self.state.get("health")))])
                    self.console.publish(self.state.snapshot())

    def _command(self, command, deadline):
        answer = Future()
        if not self.busy:
            self.events.append(command)
            answer.set_result(self.refusal)
        self.answers.append(answer)
        return answer

    def _curve_at(self, world_mm):
        self.curve_requests.append(world_mm)
        answer = Future()
        if not self.stalled:
            answer.set_result(self.curve)
        return answer


def pull(viewer, timeout_s=30, **wanted):
    """One update's results, each map with its `pixels`."""
    viewer.send(json.dumps(wanted))
    message = viewer.recv(timeout_s)
    offset = 4 + struct.unpack_from("<I", message)[0]
    results = json.loads(message[4:offset])["results"]
    for result in results:
        if result["type"] == "map":
            result["pixels"] = np.ndarray(result["shape"], result["dtype"], message, offset)
            offset += -(-result["pixels"].nbytes // 4) * 4
    assert offset == len(message)
    return results


def scene(case=1, **positions_mm):
    targets = tuple(
        PlacedTarget(name=name, position_mm=place, id=zlib.crc32(name.encode()))
        for name, place in positions_mm.items()
    )
    return Scene(case=case, targets=targets)


def cored(target, *holds):
    """The scene and the findings of a case with one target, which has a core for each hold."""
    target = replace(target, cores=len(holds))
    cores = tuple(
        Core(
            id=n,
            number=n,
            target=target,
            target_core=n,
            status=hold.status,
            reason=hold.reason,
            hold=hold if hold.grade else None,
        )
        for n, hold in enumerate(holds, 1)
    )
    return Scene(case=1, targets=(target,)), Findings(case=1, cores=cores)


def health(streams=("rf", "dce"), model="a-model", simulated=False, bolus=None, reason=None, **fields):
    condition = {"status": "ok" if model else "no_model", "bolus": bolus, "reason": reason}
    states = {
        name: StreamHealth(device=name, model=model, simulated=simulated, **condition) for name in streams
    }
    return Health(**{"time": 0, "devices": {}, "links": {}, "streams": states, "problems": ()} | fields)


def graded(target, grade="GS>=4+3", time=10.0, **fields):
    mixed = (0, 2, 1, 1, 3, 3) + (4,) * 14
    rois = {"benign": (1,) * 20, "GS<=3+4": (1,) * 8 + (3,) * 12, "GS>=4+3": mixed, "cancer": mixed}[grade]
    counts = {name: rois.count(code) for code, name in enumerate(["unknown", "benign", "other", "G3", "G4"])}
    score = (counts["G3"] + counts["G4"]) / 20
    evidence = {"rois": rois, "counts": counts, "score": score, "spectrum": 100 / np.arange(1, 51)}
    fields = {"needle_angle_deg": 0.0, "progress": 1.0} | evidence | fields
    return Grade(target=target, time=time, status="ok", grade=grade, **fields)


def placed(name, pixels, step_mm=1.0, first_mm=(0, 0), pose=None, **fields):
    """A map whose first pixel is centred at `first_mm` in the plane."""
    matrix = grid_to_plane(first_mm, np.broadcast_to(step_mm, 2))
    return Map(
        name=name, time=0, pixels=pixels, index_to_world=matrix if pose is None else pose @ matrix, **fields
    )
