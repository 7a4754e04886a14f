"""A tracked room as PLUS and Slicer make it: lesions must appear in their true place in the viewer."""

import itertools
import socket

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from sonograde.tools.harness.local_service import LocalService
from sonograde.tools.simulator.dce import Bolus
from sonograde.tools.simulator.dce_patient import DcePatient
from sonograde.tools.simulator.dce_scanner import DceScanner
from sonograde.tools.simulator.rf import Hold
from sonograde.tools.simulator.rf_patient import Lesion, RfPatient
from support import igtl
from support.igtl import Peer
from support.links import streaming

pytestmark = pytest.mark.seconds(10)


def rigid(rotation, shift_mm):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec(rotation).as_matrix(), shift_mm
    return matrix


POSE = rigid((0.5, -0.8, 0.3), (120, -45, 300))
CALIBRATION = rigid((1.2, 0.1, -0.4), (13, 34, 2))
REGISTRATION = rigid((-0.3, 0.2, 0.9), (-20, 60, 15))
LESION = Lesion(9, 18, "4+4", 5)
TRUE_MM = (POSE @ CALIBRATION @ (LESION.x_mm, LESION.y_mm, 0, 1))[:3]
PROBE = "TransducerToPatientReference"  # over 20 bytes
SCREEN = DceScanner(probe_at_bottom=True)
TRACKING = f'model = "phantom:"\npose = "{PROBE}"\ncalibration = {CALIBRATION.ravel().tolist()}'
SITE = f"""
scanner = "phantom"
recordings = false
registration = "MRToReference"
[rf]
device = "TrackedFrame"
geometry = {{ kind = "convex", radius_mm = [10, 50], angle_deg = [-45, 45] }}
{TRACKING}
[dce]
device = "Image_Image"
spacing_mm = {SCREEN.spacing_mm}
dynamic_range_db = {SCREEN.dynamic_range_db}
origin_px = {list(SCREEN.settings().origin_px)}
flip = "y"
{TRACKING}
[[igtl]]
connect = "127.0.0.1:%d"
"""


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        LocalService(tmp_path_factory.mktemp("room"), SITE % server.getsockname()[1]) as service,
        Peer(server.accept()[0]) as plus,
    ):
        assert plus.read().header_version == 2  # so PLUS may send metadata
        yield service, plus
        service.stop()
        assert plus.read_to_end() == []


@pytest.fixture
def slicer(room):
    """It has the lesion as a target in MR space."""
    with Peer.connect(room[0].igtl_port) as slicer:
        slicer.send(igtl.status(metadata={"dummy": "dummy"}) + igtl.string("SonogradeCommand", "case"))
        in_mr = np.linalg.solve(REGISTRATION, (*TRUE_MM, 1))[:3]
        slicer.send(igtl.points(["lesion"], [in_mr], metadata={"Status": "OK"}))
        slicer.send(igtl.transform("MRToReference", REGISTRATION, metadata={"TransformStatus": "OK"}))
        yield slicer


def error_mm(overlay):
    """From the centre of the largest malignant region to the lesion's."""
    regions, _ = ndimage.label(overlay.image[0] > 128)
    largest = ndimage.binary_fill_holes(regions == 1 + np.bincount(regions[regions > 0] - 1).argmax())
    row, column = ndimage.center_of_mass(largest)
    return np.linalg.norm((overlay.ijk_to_world_matrix @ (column, row, 0, 1))[:3] - TRUE_MM)


def test_the_rf_lesion_is_in_its_place_until_the_tracker_loses_the_probe(room, slicer):
    fields = {f"{PROBE}Transform": " ".join(map(str, POSE.flat)), f"{PROBE}TransformStatus": "OK"}
    hold = Hold(RfPatient(3, (LESION,)))
    frames = (igtl.tracked_frame(pixels, 1 + time, fields) for time, pixels in hold.frames(3600))
    with streaming(room[1].send, frames):
        assert error_mm(slicer.until("SonogradeRF", lambda overlay: overlay.image.any())) < 1
        shown = slicer.until("SonogradeTargets", lambda points: "GS" in points.names[0])
        assert shown.positions[0] == pytest.approx(TRUE_MM, abs=0.01)
        fields[f"{PROBE}TransformStatus"] = "OUT_OF_VIEW"
        slicer.until("SonogradeRF", lambda overlay: not overlay.image.any())
        slicer.until("SonogradeTargets", lambda points: points.names == ["lesion: tracking_lost"])


def test_the_contrast_lesion_is_in_its_place_with_the_probe_shown_at_the_bottom(room, slicer):
    def moment(time, pixels, order):
        metadata = {"IGTL_DEVICE_NAME": PROBE, "TransformStatus": "OK"}
        pair = [igtl.image("Image_Image", pixels, time), igtl.transform(PROBE, POSE, time, metadata=metadata)]
        return b"".join(pair[::order])

    cine = zip(Bolus(DcePatient(3, (LESION,)), SCREEN).frames(3600), itertools.cycle((1, -1)))
    with streaming(room[1].send, (moment(200 + time, pixels, order) for (time, pixels), order in cine), 500):
        final = slicer.until("SonogradeDCE", lambda overlay: overlay.metadata.get("Final") == "true")
    assert error_mm(final) < 1
