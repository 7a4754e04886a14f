"""A tracked biopsy of 12 systematic cores and 2 targets, from its files to its report and its review."""

import itertools
import threading
from contextlib import closing

import pytest
import trimesh
from playwright.sync_api import expect

from sonograde.adapters.links.client import open_sender
from sonograde.adapters.recording.reader import Recording
from sonograde.adapters.site import Site, site_text
from sonograde.models.folder import PHANTOM_MODELS
from sonograde.streamer.events import Frame, Pose
from sonograde.tools.harness.local_service import LocalService
from sonograde.tools.harness.viewer import Viewer
from sonograde.tools.review.server import Review
from sonograde.tools.simulator.fusion import plane_to_world
from sonograde.tools.simulator.rf import Hold, RfScanner
from sonograde.tools.simulator.rf_patient import Lesion, RfPatient
from support.browser import card, choose_file, on_screen, press
from support.commands import run
from support.room import TRACKED, rigid

pytestmark = pytest.mark.seconds(30)

SCANNER = RfScanner.sector(16)
GUIDE_MM = (0, 20)
WINDOW_FRAMES = 125
AHEAD_S = 0.25
PEDAL_REST_MS = 1550


def pose(across_mm, tilt_deg):
    return plane_to_world(tilt_deg) @ rigid((0, 0, 0), (across_mm, 0, 0))


def on_guide(matrix):
    return (matrix @ (*GUIDE_MM, 0, 1))[:3]


def stl(centre_mm, radii_mm):
    return (
        trimesh.creation.icosphere(2)
        .apply_scale(radii_mm)
        .apply_translation(centre_mm)
        .export(file_type="stl")
    )


class Probe:
    """Streams a hold at one pose after another. It hurries through each one's first window, but never
    gets so far ahead of the service that a frame is dropped."""

    def __init__(self, sender, viewer):
        self._sender, self._viewer = sender, viewer
        self._numbers, self._thread = itertools.count(1), None

    def hold(self, matrix, pixels):
        self.close()
        self._lifted = threading.Event()
        self._thread = threading.Thread(target=self._send, args=(matrix, pixels))
        self._thread.start()

    def close(self):
        if self._thread:
            self._lifted.set()
            self._thread.join()

    def _send(self, matrix, pixels):
        for count, frame in enumerate(itertools.cycle(pixels + pixels[-2:0:-1])):
            if self._lifted.wait(0 if count < WINDOW_FRAMES else 0.1):
                return
            time = next(self._numbers) / SCANNER.rate_hz
            self._sender.send(Pose(arrival=0, device="Probe", time=time, matrix=matrix))
            self._sender.send(Frame(arrival=0, device="RF", time=time, pixels=frame))
            self._viewer.wait(lambda time=time: self._served_s() > time - AHEAD_S, 30)

    def _served_s(self):
        return self._viewer.latest.get(("guide", ""), {}).get("grade", {}).get("time", 0)


def tissue(*lesions):
    return [pixels for _, pixels in Hold(RfPatient(5, lesions), SCANNER, drift_mm=0.01).frames(12)]


@pytest.mark.timeout(300)
def test_twelve_cores_and_two_targets_from_the_files_to_the_report_and_the_review(tab, tmp_path):
    benign, cancer = tissue(), tissue(Lesion(*GUIDE_MM, "4+4", 6))
    at_lesion, at_point = pose(10, 10), pose(-10, -10)
    rf = SCANNER.settings(model=PHANTOM_MODELS / "rf", needle_guide_mm=GUIDE_MM, **TRACKED)
    site = Site(scanner="phantom", simulated=True, recordings=tmp_path, reserve_gb=0, rf=rf)
    with (
        LocalService(tmp_path, site_text(site), console_port=0) as service,
        open_sender(service.frames_url("igtl")) as sender,
        Viewer(service.results_url("zmq")) as viewer,
        closing(Probe(sender, viewer)) as probe,
    ):
        tab.goto(service.console_url)
        tab.click("#case")
        tab.keyboard.type("Study 0017\n")
        expect(tab.locator("#case")).to_have_text("Case 1: Study 0017")
        table = "name,r,a,s\nRight mid,{},{},{}\n".format(*on_guide(at_point)).encode()
        for kind, name, data, axes in [
            ("The gland", "gland.stl", stl((0, 19, 0), (25, 17, 22)), "RAS"),
            ("Targets", "Lesion.stl", stl(on_guide(at_lesion) * (-1, -1, 1), (6, 6, 6)), "LPS"),
            ("Targets", "targets.csv", table, None),
        ]:
            choose_file(tab, kind, name, data)
            if axes:
                tab.get_by_role("button", name=f"{axes}, as in").click()
            expect(tab.locator("#message")).to_have_text(f"✓ Loaded {name}")

        card(tab, "Lesion").click()
        probe.hold(pose(10, 3), benign)
        expect(tab.locator("#guidance-offset")).to_have_text("▲ 4 mm")
        expect(tab.locator("#line-key li:visible")).to_have_text(["Gland", "MRI lesion", "Needle guide"])
        for name, matrix, pixels, grade in [
            ("Lesion", at_lesion, cancer, "GS ≥ 4+3"),
            ("Right mid", at_point, benign, "Benign"),
        ]:
            card(tab, name).click()
            probe.hold(matrix, pixels)
            expect(card(tab, name).locator(".headline")).to_have_text(grade)
            press(tab, "c")
            expect(card(tab, name).locator(".pre-core")).to_contain_text(grade)

        for count, (tilt_deg, across_mm) in enumerate(itertools.product((-22, 0, 22), (-16, -6, 6, 16)), 1):
            probe.hold(pose(across_mm, tilt_deg), benign)
            tab.wait_for_timeout(PEDAL_REST_MS)
            expect(tab.locator("#guide-headline")).to_have_text("● Benign")
            press(tab, "s")
            expect(tab.locator("#guide-title")).to_contain_text(f": {count} core")
        tab.mouse.click(**on_screen(tab, on_guide(pose(across_mm, tilt_deg))))
        expect(card(tab, "T1").locator(".headline")).to_have_text("Benign")
        press(tab, "4")
        grades = ["■ GS ≥ 4+3"] + ["● Benign"] * 13
        expect(tab.locator("#core-table td:nth-child(3) b")).to_have_text(grades)

    (recording,) = tmp_path.glob("*.mcap")
    run("report", recording, "--out", tmp_path / "report.html")
    tab.goto((tmp_path / "report.html").as_uri())
    for words in ("Study 0017", "Right mid", "Lesion"):
        expect(tab.locator("body")).to_contain_text(words)
    assert tab.get_by_alt_text("The ultrasound picture").count() > 2  # cores with no target have them too

    with closing(Review(Recording(recording))) as review:
        tab.goto(review.url)
        expect(tab.locator("#review-notice")).to_be_visible()
        expect(tab.locator(".lane .core")).to_have_count(14)
        tab.locator(".lane .core").first.click()
        expect(card(tab, "Lesion")).to_contain_text("GS ≥ 4+3")
        expect(tab.locator("#line-key li:visible")).to_have_text(["Gland", "MRI lesion", "Needle guide"])
        expect(tab.locator("#load, #mark-guide-core").locator("visible=true")).to_have_count(0)
