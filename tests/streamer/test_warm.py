import gc
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from numba.core.dispatcher import Dispatcher

from sonograde.adapters.site import read_models
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import End, Frame
from sonograde.streamer.results import Grade, Perfusion
from support.recordings import SMALL


def compiled():
    kernels = (each for each in gc.get_objects() if issubclass(type(each), Dispatcher))
    return {f"{each.py_func.__name__}{signature}" for each in kernels for signature in each.signatures}


def compiled_during_a_procedure():
    site, events = SMALL.site(False), list(SMALL.events(0))
    engine = Engine(site, read_models(site))
    engine.warm()
    before, answered = compiled(), set()
    for number, event in enumerate(events):
        if isinstance(event, Frame) and event.device == site.rf.device and event.arrival > SMALL.hold_s + 1:
            event = replace(event, pixels=event.pixels.astype(float))
        readings = [each for each in engine.push(event) if isinstance(each, Grade | Perfusion)]
        answered |= {(each.type, each.target) for each in readings if each.status == "ok"}
        if number % 50 == 0:
            engine.drain()
    engine.push(End(arrival=event.arrival))
    engine.drain()
    return len(before), sorted(compiled() - before), len(answered)


def test_no_kernel_is_compiled_once_the_engine_is_warm():
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    warmed, late, answered = json.loads(subprocess.check_output([sys.executable, __file__], env=environment))
    assert warmed > 20
    assert answered == 4
    assert not late


if __name__ == "__main__":  # in a process where no other test has loaded a kernel
    print(json.dumps(compiled_during_a_procedure()))
