"""Real services, really killed."""

import time

import numpy as np
import pytest

from sonograde.adapters.links.client import open_sender
from sonograde.adapters.links.replay import paced
from sonograde.adapters.recording.reader import Recording
from sonograde.adapters.site import Site, site_text
from sonograde.models.folder import PHANTOM_MODELS
from sonograde.streamer.events import Frame, Mark, Pose, Target, TargetEdit, Targets
from sonograde.tools.harness.local_service import LocalService
from sonograde.tools.harness.soak.skipping_clock import SkippingService
from sonograde.tools.harness.viewer import Viewer
from support.commands import rows_of, run, run_json
from support.recordings import retrained
from support.room import LESION, SCANNER, hold_pixels
from support.service import wait_for

pytestmark = pytest.mark.seconds(10)


def site(folder, model=PHANTOM_MODELS / "rf"):
    rf = SCANNER.settings(model=model)
    return site_text(Site(scanner="phantom", rf=rf, registration="MRToUS", recordings=folder, reserve_gb=0))


def hold_and_core(sender, viewer, folder, start):
    """Returns the case's cores, once the new one is on the disk."""
    before = len(viewer.latest.get(("findings", ""), {}).get("cores", []))
    for number, pixels in enumerate(hold_pixels()[:130]):
        sender.send(Frame(arrival=0, device="RF", time=start + number / 20, pixels=pixels))
        time.sleep(0.005)
    sender.send(Mark(arrival=0, what="core", target="T"))
    wait_for(lambda: len(viewer.latest["findings", ""]["cores"]) > before)
    (path,) = folder.glob("*.mcap")
    wait_for(lambda: sum(each.what == "core" for each in Recording(path).entries(Mark)) > before)
    return viewer.latest["findings", ""]["cores"]


def test_a_case_goes_on_after_a_kill_as_one_patient_and_no_other_service_takes_it(tmp_path):
    folder, shifted = tmp_path / "recordings", np.eye(4)
    shifted[:3, 3] = LESION
    with (
        LocalService(tmp_path, site(folder)) as first,
        Viewer(first.results_url("zmq")) as viewer,
        open_sender(first.frames_url("zmq")) as sender,
    ):
        sender.send(Mark(arrival=0, what="case", label="second patient"))
        sender.send(Targets(arrival=0, targets=(Target("T", (0, 0, 0)),)))
        sender.send(Pose(arrival=0, device="MRToUS", time=0, matrix=shifted))
        sender.send(TargetEdit(arrival=0, name="T", mri="high"))
        sender.send(Mark(arrival=0, what="bolus"))
        (core,) = hold_and_core(sender, viewer, folder, 1)
        scene = viewer.latest["scene", ""]
        assert (core["status"], scene["case"]) == ("ok", 2)
        with LocalService(tmp_path, site(folder)) as other, Viewer(other.results_url("zmq")) as beside:
            assert not wait_for(lambda: beside.latest.get(("scene", "")))["targets"]
        first.kill()

    retrained(tmp_path / "model")
    second = SkippingService(tmp_path, site(folder, tmp_path / "model"))
    second.skip(1e6)  # the clock of arrivals may start anywhere after a reboot
    with (
        second,
        Viewer(second.results_url("zmq")) as viewer,
        open_sender(second.frames_url("zmq")) as sender,
    ):
        assert "Resuming case 2" in "".join(second.log)
        assert wait_for(lambda: viewer.latest.get(("findings", "")))["cores"] == [core]
        assert viewer.latest["scene", ""] == scene | {"resumed": True}
        _, later = hold_and_core(sender, viewer, folder, 20)
        assert set(later["hold"]["flags"]) == {"after_contrast", "after_core"}
        assert later["hold"]["model"] != core["hold"]["model"]

    (path,) = folder.iterdir()
    assert "Check passed" in run("analyze", path, "--check").stderr
    assert sum(isinstance(each, Frame) for each in paced(Recording(path).events(), 100)) == 260
    assert 0 < run_json("inspect", path)[0]["duration_s"] < 600
    run("inspect", folder, "--sheet", tmp_path / "sheet.csv")
    rows = rows_of(tmp_path / "sheet.csv")
    assert [(row["patient"], row["target"], row["core"]) for row in rows] == [
        (path.stem, "T", n) for n in "12"
    ]
    assert run("report", path, "--out", tmp_path / "report.html").stderr.startswith("Wrote")
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(f"{each['hold']['score']:.2f}" in report for each in (core, later))
