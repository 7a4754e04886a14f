"""A zoom, a contradiction of the site file, or two senders under one name stop a stream, and say why.

Each test writes its own OpenIGTLink messages, and gives their events to an engine at the pace of their times.
"""

from collections import defaultdict

import msgpack
import numpy as np
import pytest

from sonograde.adapters.links.igtl.framing import Framer
from sonograde.adapters.links.igtl.inputs import events_from
from sonograde.adapters.links.igtl.zoom import ZoomTransform
from sonograde.adapters.links.zeromq.messages import event_from
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import Frame, Mark, Tick
from sonograde.streamer.settings import Settings
from support import igtl
from support.links import igtl_rig
from support.room import SCANNER, TRACKED, hold_pixels, rigid

DCE = {"spacing_mm": 0.5, "dynamic_range_db": 40, "origin_px": (20, 0)}
PROBE = rigid((10, 20, 30), (5, 6, 7))
OTHER = rigid((10, 20, 30), (5, 6, 27))


class Links:
    def __init__(self, registration=None, dce=None, **rf):
        streams = {"dce": DCE | dce} if dce is not None else {"rf": SCANNER.settings(**rf)}
        self.engine = Engine(Settings(registration=registration, **streams), {})
        self.now, self.sent, self._zooms = 100.0, 0, defaultdict(ZoomTransform)
        self._random = np.random.default_rng(0)

    def send(self, raw, link="one"):
        framer = Framer()
        for piece in (raw[:58], raw[58:]):
            framer.space[:] = piece
            message = framer.filled(len(piece))
        for event in events_from(message, self.now, link):
            self._note(self.engine.push(self._zooms[link].follow(event)))

    def _note(self, results):
        self.health = next((each for each in results if each.type == "health"), getattr(self, "health", None))

    def run(self, seconds, step, rate_hz=20):
        """Call `step` at that rate, and return the stream's health at the end."""
        for _ in range(round(seconds * rate_hz)):
            self.now += 1 / rate_hz
            self.sent += 1
            step()
        self._note(self.engine.push(Tick(arrival=self.now)))
        (stream,) = self.health.streams.values()
        return stream

    def echoes(self):
        return hold_pixels()[self.sent % len(hold_pixels())]

    def speckle(self):
        return self._random.integers(20, 40, (32, 40), np.uint8)

    def rf(self, link="one", **options):
        self.send(igtl.image("RF", self.echoes(), self.now, **options), link)

    def contrast(self, **options):
        self.send(igtl.image("Contrast", self.speckle(), self.now, **options))

    def pose(self, matrix, link="one", device="Probe", lag_s=0):
        self.send(igtl.transform(device, matrix, self.now - lag_s), link)

    def counts(self, device):
        return self.health.devices[device]


def scaled(spacing):
    return np.diag([spacing, spacing, 1, 1.0])


def text(matrix):
    return " ".join(map(str, matrix.flat))


def in_header(links, device, pixels, spacing):
    links.send(igtl.image(device, pixels, links.now, PROBE @ scaled(spacing)))


def in_metadata(links, device, pixels, spacing):
    links.send(
        igtl.image(device, pixels, links.now, metadata={"ImageToTransducerTransform": text(scaled(spacing))})
    )


def in_pixel_spacing(links, device, pixels, spacing):
    links.send(igtl.image(device, pixels, links.now, metadata={"PixelSpacingMm": f"{spacing} {spacing}"}))


def in_tracked_frame(links, device, pixels, spacing):
    fields = {"ImageToTransducerTransform": text(scaled(spacing))}
    links.send(igtl.tracked_frame(pixels, links.now, fields, device))


def in_own_transform(links, device, pixels, spacing):
    links.pose(scaled(spacing), device="ImageToTransducer")
    links.send(igtl.image(device, pixels, links.now))


REPORTS = [in_header, in_metadata, in_pixel_spacing, in_tracked_frame, in_own_transform]


@pytest.mark.parametrize("report", REPORTS)
@pytest.mark.parametrize("device", ["RF", "Contrast"])
def test_a_zoom_is_noticed_wherever_it_is_reported_and_in_the_next_case(report, device):
    links = Links() if device == "RF" else Links(dce={})

    def scan(spacing):
        pixels = links.echoes if device == "RF" else links.speckle
        return links.run(1.2, lambda: report(links, device, pixels(), spacing))

    assert scan(0.5).status == "filling"
    assert "zoom" in scan(1.0).reason
    used = links.counts(device).used
    links.engine.push(Mark(arrival=links.now, what="case"))
    assert scan(1.0).status == "bad_signal" and links.counts(device).used == used == 24
    assert scan(0.5).status == "filling"


@pytest.mark.parametrize("report", REPORTS)
def test_a_spacing_that_contradicts_the_sites_is_refused_with_both_unless_the_site_wins(report):
    def scan(**site):
        links = Links(dce=site)
        return links.run(1.2, lambda: report(links, "Contrast", links.speckle(), 0.25))

    refused = scan()
    assert refused.status == "bad_signal"
    assert all(words in refused.reason for words in ("0.25 × 0.25 mm", "0.5 × 0.5 mm", 'trust = "site"'))
    assert scan(trust="site").status == scan(spacing_mm=0.251).status == "filling"


@pytest.mark.parametrize("spacing", ["1 1", "0 0", "-1 -1", "nan nan", "wide", "0.3"])
def test_a_dummy_or_garbled_spacing_contradicts_nothing(spacing):
    links = Links(dce={})
    assert links.run(1.2, lambda: links.contrast(metadata={"PixelSpacingMm": spacing})).status == "filling"


def test_a_connection_gives_its_frames_the_zoom_that_it_sends_as_a_transform():
    with igtl_rig() as rig, igtl.Peer.connect(rig.port) as peer:
        peer.send(igtl.transform("ImageToTransducer", scaled(0.25)) + igtl.image("C", np.ones((4, 4), "u1")))
        assert rig.wait(Frame)[0].spacing_mm == (0.25, 0.25)


def test_a_zeromq_frames_matrix_states_its_spacing():
    header = {"type": "frame", "device": "C", "time": 1, "shape": [2, 2], "dtype": "u1"}
    parts = msgpack.packb(header | {"matrix": (PROBE @ scaled(0.25)).ravel().tolist()}), bytes(4)
    assert event_from(list(map(memoryview, parts)), 0, "link").spacing_mm == pytest.approx((0.25, 0.25))


def test_a_contrast_rate_that_contradicts_the_sites_is_refused_with_both():
    links = Links(dce={"frame_rate_hz": 4})
    refused = links.run(1.2, links.contrast, rate_hz=30)
    assert refused.status == "bad_signal" and "at 30 a second" in refused.reason and "is 4." in refused.reason
    assert links.run(4, links.contrast, rate_hz=4).status == "filling"
    assert links.run(8, links.contrast, rate_hz=2).status == "filling"  # a sender that is behind skips frames
    trusting = Links(dce={"frame_rate_hz": 4, "trust": "file"})
    assert trusting.run(1.2, trusting.contrast, rate_hz=30).status == "filling"


@pytest.mark.parametrize("tracked_frame", [False, True])
@pytest.mark.parametrize(("orientation", "status"), [(None, "bad_signal"), ("NU", "filling")])
def test_rf_with_a_pictures_letters_needs_the_sites_orientation(tracked_frame, orientation, status):
    links = Links(orientation=orientation)

    def step():
        if tracked_frame:
            links.send(igtl.tracked_frame(links.echoes(), links.now, {}, "RF", orientation=5))
        else:
            links.rf(metadata={"UltrasoundImageOrientation": "MFA"})

    stream = links.run(1.2, step)
    assert stream.status == status and ("`orientation`" in stream.reason) == (orientation is None)


def test_two_links_under_one_name_are_a_problem_that_names_both_until_one_stops():
    links = Links()

    def both():
        links.rf()
        if links.sent % 2:
            links.send(igtl.image("RF", links.speckle(), links.now + 0.013), "two")

    assert links.run(2.2, both).status == "bad_signal"
    (problem,) = links.health.problems
    assert "Two links send frames named 'RF': one and two" in problem
    assert links.counts("RF").dropped["name_clash"] > 50
    assert links.run(3.2, links.rf).status == "filling"


def test_a_reconnection_and_a_copy_of_the_stream_are_no_clash():
    links = Links()
    for link in ("one", "two"):
        links.run(1.2, lambda link=link: links.rf(link))
    assert links.run(1.2, lambda: (links.rf("two"), links.rf("three"))).status == "filling"
    assert set(links.counts("RF").dropped) == {"repeated"}


@pytest.mark.parametrize(("link", "lag_s"), [("two", 0), ("two", -500), ("one", 0), ("one", -0.01)])
def test_two_poses_under_one_name_are_a_problem_until_one_stops(link, lag_s):
    links = Links(**TRACKED)
    stream = links.run(1.2, lambda: (links.pose(PROBE), links.pose(OTHER, link, lag_s=lag_s), links.rf()))
    assert stream.status == "tracking_lost"
    assert any("Two" in problem and "'Probe'" in problem for problem in links.health.problems)
    assert links.run(3.2, lambda: (links.pose(PROBE), links.rf())).status == "filling"


def test_two_servers_may_send_one_moving_probe_with_different_delays():
    links = Links(**TRACKED)

    def step():
        for link, lag_s in (("one", 0), ("two", 0.3)):
            links.pose(rigid((0, 0, 0), (18 * (links.now - lag_s), 0, 0)), link, lag_s=lag_s)
        links.rf()

    assert links.run(2.2, step).status != "tracking_lost"
    assert links.health.problems == ()


def test_a_trackers_single_glitch_is_no_clash():
    links = Links(**TRACKED)
    links.run(1.2, lambda: (links.pose(OTHER if links.sent == 15 else PROBE), links.rf()))
    assert links.health.problems == ()


def test_two_registrations_under_one_name_place_no_target():
    links = Links(registration="MR")
    links.send(igtl.points(["T"], [(0, 20, 0)]))
    links.run(1.2, lambda: (links.pose(PROBE, "one", "MR"), links.pose(OTHER, "two", "MR"), links.rf()))
    assert any("different poses named 'MR'" in problem for problem in links.health.problems)
    assert not links.engine.snapshot().registration.valid
