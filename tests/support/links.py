"""A link with the engine replaced by a list, and results to publish through it."""

import re
import threading
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from sonograde.adapters.links.igtl.link import IgtlLink
from sonograde.adapters.links.igtl.settings import IgtlSettings
from sonograde.adapters.links.zeromq.link import ZmqLink
from sonograde.adapters.links.zeromq.settings import ZmqSettings
from sonograde.streamer.events import Drop, LinkChange
from sonograde.streamer.results import Grade, Health, Map, PlacedTarget, Scene
from sonograde.streamer.state import State
from sonograde.tools.harness.local_service import free_ports
from support.service import wait_for


class Rig:
    def __init__(self, kind, settings):
        self.events, self.state = [], State()
        self.link = kind(settings, self.events.append, self.state)

    def publish(self, *results):
        self.state.update(results)
        self.link.publish(results)

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def wait(self, kind, count=1):
        return wait_for(lambda: len(self.of(kind)) >= count and self.of(kind))

    def wait_drop(self, reason):
        return wait_for(lambda: [drop for drop in self.of(Drop) if drop.reason == reason])[0]

    def wait_state(self, state, peers=None):
        def reached():
            latest = {change.link: change for change in self.of(LinkChange)}.values()
            return any(change.state == state and peers in (None, change.peers) for change in latest)

        wait_for(reached)


@contextmanager
def igtl_rig(connect=None, **settings):
    """Listens on a free port, unless it is given a port to connect to."""
    port = connect or free_ports(1)[0]
    rig = Rig(IgtlLink, IgtlSettings(**{"connect" if connect else "listen": f"127.0.0.1:{port}"}, **settings))
    rig.port = port
    rig.frames_url = rig.results_url = f"igtl://127.0.0.1:{port}"
    try:
        yield rig
    finally:
        rig.link.close()


@contextmanager
def zmq_rig(**settings):
    frames, results = (f"tcp://127.0.0.1:{port}" for port in free_ports(2))
    rig = Rig(ZmqLink, ZmqSettings(frames=frames, results=results, **settings))
    rig.frames, rig.results = frames, results
    rig.frames_url, rig.results_url = frames.replace("tcp", "zmq"), results.replace("tcp", "zmq")
    try:
        yield rig
    finally:
        rig.link.close()


def scene(*names):
    return Scene(
        case=1, targets=tuple(PlacedTarget(name=name, position_mm=(n, 20, 0)) for n, name in enumerate(names))
    )


def grade(target="T1", time=1.0, **changes):
    graded = Grade(
        target=target,
        time=time,
        status="ok",
        progress=1.0,
        spectrum=np.linspace(1, 2, 50, dtype=np.float32),
        grade="GS>=4+3",
        score=0.61234567,
        aggressive_score=0.41234567,
        counts={"benign": 5, "other": 2, "G3": 4, "G4": 8, "unknown": 1},
        rois=(1,) * 20,
        model="phantom-rf-0123456789ab",
        simulated=True,
        flags=(),
    )
    return replace(graded, **changes)


def picture(name="rf.bmode", time=1.0, pixels=None, **changes):
    pixels = np.full((4, 6), 7, np.uint8) if pixels is None else pixels
    return Map(name=name, time=time, pixels=pixels, **{"index_to_world": np.eye(4), **changes})


def health(*problems, **changes):
    return Health(time=1.0, problems=problems, **{"devices": {}, "links": {}, "streams": {}, **changes})


@contextmanager
def streaming(send, items, rate_hz=100):
    """Sends one item after another from a thread, until the block is left. Gives the list of those sent.

    The service withdraws its results when frames stop, so a test that waits for one keeps them coming.
    """
    stop, sent = threading.Event(), []

    def run():
        for number, item in enumerate(items):
            send(item)
            sent.append(number)
            if stop.wait(1 / rate_hz):
                return

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield sent
    finally:
        stop.set()
        thread.join(60)


def first(receiver, kind, condition=lambda fields: True):
    """The next result of that type, or map of that name, whose fields meet the condition."""
    latest = None
    for result in receiver.results(120):
        if kind in (result.fields["type"], result.fields.get("name")) and condition(latest := result.fields):
            return result
    raise AssertionError(f"no such {kind} came; the last was {latest}")


def examples(page, language):
    """The code blocks of one of the manual's guides."""
    text = (Path(__file__).parents[2] / "docs" / "guides" / f"{page}.md").read_text(encoding="utf-8")
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)
