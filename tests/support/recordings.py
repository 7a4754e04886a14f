"""Recordings made without a service."""

from dataclasses import replace

import numpy as np

from sonograde.adapters.recording.recorder import Recorder
from sonograde.models.folder import PHANTOM_MODELS, read_folder, write_folder
from sonograde.models.rf.model import RfModel, model_files
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import End, Frame
from sonograde.streamer.results import Scene
from sonograde.tools.simulator.dce_scanner import DceScanner
from sonograde.tools.simulator.procedure import Procedure, SimulatedTarget
from sonograde.tools.simulator.rf import RfScanner
from support.service import wait_for


def record(folder, site, models, events, map_every=1):
    """Run the events as the scheduler would, mapping after every so many. Returns the files, in order."""
    engine = Engine(site, models)
    recorder = Recorder(site.model_copy(update={"recordings": folder, "reserve_gb": 0}), models, engine)
    case, arrival = 1, 0.0

    def push(event, maps):
        nonlocal case
        results = engine.push(event)
        newest = max((result.case for result in results if isinstance(result, Scene)), default=case)
        recorder.took(event, results, engine.carry_over() if newest != case else None)
        case = newest
        for stream in engine.streams if maps else ():
            while refresh := engine.refresh(stream):
                recorder.mapping(refresh)
                recorder.mapped(refresh, engine.accept(refresh, refresh.run()))

    for count, event in enumerate(events, 1):
        arrival = event.arrival
        push(event, count % map_every == 0)
    push(End(arrival=arrival), True)
    recorder.close(timeout_s=60)
    return sorted(folder.glob("*.mcap"))


def numbered_frame(number, shape=(32, 64), device="RF"):
    """A frame whose pixels tell its number, at 20 a second."""
    pixels = np.random.default_rng(number).integers(-2000, 2000, shape, np.int16)
    return Frame(arrival=number / 20, device=device, time=100 + number / 20, index=number, pixels=pixels)


def flushed(recorder, write):
    """Call `write`, which gives the recorder something, and wait until that is in the file."""
    before = recorder.health().written_bytes
    write()
    wait_for(lambda: recorder.health().written_bytes > before)


SMALL = Procedure(
    spots=(SimulatedTarget("T1", 0, 12, "benign"), SimulatedTarget("T2", 0, 27, "4+4")),
    rf=RfScanner.sector(12),
    dce=DceScanner(96, 64),
    hold_s=6.5,
    bolus_s=75,
)
"""Two holds with their cores, then a bolus, in small frames."""


def retrained(path):
    """The built-in RF model with its mixture moved, as training on other patients would move it."""
    folder = read_folder(PHANTOM_MODELS / "rf")
    classifier = RfModel(folder).classifier
    mixture = replace(classifier.mixture, means=classifier.mixture.means[::-1].copy())
    files = model_files(replace(classifier, mixture=mixture), folder.arrays("examples.npz")["spectra"])
    write_folder(path, folder.manifest, files)
    return read_folder(path)
