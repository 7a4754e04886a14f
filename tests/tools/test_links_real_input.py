"""The public recordings through both links of the running service, which has no model."""

import itertools
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from sonograde.adapters.files.source import open_source
from sonograde.adapters.links.client import open_receiver, open_sender
from sonograde.adapters.site import parse_site
from sonograde.streamer.events import Frame, Mark, Target, Targets
from sonograde.tools.harness.local_service import LocalService
from support.links import first, streaming

SITE = """
recordings = false
[rf]
geometry = [
    { kind = "convex", radius_mm = [10, 60], angle_deg = [-70, 70], shape = [358, 3480] },
    { kind = "linear", width_mm = 38, depth_mm = [0, 55], shape = [256, 2080] },
    { kind = "linear", width_mm = 5.75, depth_mm = [9.5, 20.478], shape = [24, 431] },
]
[dce]
spacing_mm = 0.25
dynamic_range_db = 40
origin_px = [0, 0]
"""

pytestmark = pytest.mark.parametrize("link", ["igtl", "zmq"])


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with LocalService(tmp_path_factory.mktemp("real"), SITE) as service:
        yield service


@contextmanager
def playing(service, link, frames, targets, rate_hz=100):
    """Plays the frames in a new case. Gives a receiver on the same link, and one on ZeroMQ."""
    with (
        open_sender(service.frames_url(link)) as sender,
        open_receiver(service.results_url(link)) as receiver,
        open_receiver(service.results_url("zmq")) as details,
    ):
        case = first(details, "scene").fields["case"]
        sender.send(Mark(arrival=0, what="case"))
        listed = tuple(Target(name, (*place, 0)) for name, place in targets.items())
        sender.send(Targets(arrival=0, targets=listed))
        first(details, "scene", lambda scene: scene["case"] > case)
        with streaming(sender.send, frames, rate_hz):
            yield receiver, details


def only_frame(path, stream="rf"):
    site = parse_site({stream: {"frame_rate_hz": 20}}, "test")
    events = open_source(path, site, stream, calibrated=False).events()
    return next(event for event in events if isinstance(event, Frame))


def correlation_with_plus(bmode, path, spacing_mm, origin_px):
    picture = only_frame(path, "dce").pixels
    rows, columns = np.indices(picture.shape)
    x, y = (columns - origin_px[0]) * spacing_mm, (rows - origin_px[1]) * spacing_mm
    to_index = np.linalg.inv(np.reshape(bmode.fields["index_to_world"], (4, 4)))
    column, row = np.tensordot(to_index[:2], [x, y, 0 * x, 1 + 0 * x], 1)
    ours = ndimage.map_coordinates(bmode.pixels.astype(float), [row, column], order=1)
    # On the rim, resampling would blend our picture with the blank around it.
    known = ndimage.map_coordinates((bmode.pixels > 0).astype(float), [row, column], order=1) > 0.999
    inside = (picture > 0) & known
    assert inside.sum() > 0.9 * (picture > 0).sum()
    return np.corrcoef(ours[inside], picture[inside])[0, 1]


def test_the_bk_frame_looks_like_pluss_picture_and_shows_a_known_pulse(service, link, data):
    still = only_frame(data / "plus/BkCurvilinearRfData.igs.mhd")
    iq = still.pixels.astype(np.float32).view(np.complex64)

    def pulsing(number):  # 3 µm at 1.2 Hz, as a phase of a 9 MHz echo
        phase = 4 * np.pi * 0.003 / (1.54 / 9) * np.sin(2 * np.pi * 1.2 * number / 20)
        pixels = (iq * np.complex64(np.exp(1j * phase))).view(np.float32).clip(-32768, 32767).astype(np.int16)
        return replace(still, time=1000 + number / 20, pixels=pixels)

    with playing(service, link, map(pulsing, itertools.count()), {"T": (0, 20)}) as (receiver, details):
        bmode = first(receiver, "rf.bmode", lambda fields: 1000 < fields["time"] < 2000)
        spectrum = first(details, "grade", lambda grade: "spectrum" in grade).fields["spectrum"]
        first(receiver, "grade", lambda grade: (grade["target"], grade["status"]) == ("T", "no_model"))
    assert (
        correlation_with_plus(bmode, data / "plus/BkCurvilinearScanConvertedData.igs.mha", 0.15, (300, 53))
        >= 0.9
    )
    assert np.argmax(spectrum) + 1 == 6


def test_the_ultrasonix_frame_comes_out_the_right_way_up(service, link, data):
    still = only_frame(data / "plus/UltrasonixLinearRfData.igs.mha")
    frames = (replace(still, time=2000 + n / 20, pixels=still.pixels + n % 2) for n in itertools.count())
    with playing(service, link, frames, {}, rate_hz=20) as (receiver, _):
        bmode = first(receiver, "rf.bmode", lambda fields: 2000 <= fields["time"] < 3000)
    reference = (data / "plus/UltrasonixLinearScanConvertedData.igs.mha", 0.2, (120, 12))
    upside_down = replace(bmode, pixels=bmode.pixels[::-1])
    assert correlation_with_plus(bmode, *reference) > max(
        0.6, correlation_with_plus(upside_down, *reference) + 0.3
    )


def test_the_vibrating_patch_gives_its_known_peaks(service, link, data):
    clip = np.load(data / "rf/vibrating_patch.npz")
    frames = (
        Frame(arrival=0, device="RF", time=time, pixels=pixels)
        for time, pixels in zip(clip["times"].tolist(), clip["frames"], strict=True)
    )
    peaks = {"moving": 289, "still": 23}
    with playing(service, link, frames, {"moving": (2, 15), "still": (-2, 15)}) as (_, details):
        for name, peak in peaks.items():
            grade = first(
                details, "grade", lambda grade, name=name: "spectrum" in grade and grade["target"] == name
            )
            assert np.argmax(grade.fields["spectrum"]) + 1 == 6
            assert max(grade.fields["spectrum"]) == pytest.approx(peak, rel=0.05)


def test_the_thyroid_curves_are_fitted_well_and_before_the_recirculation(service, link, data):
    curves = np.genfromtxt(data / "contrast/thyroid_bolus_10hz.csv", delimiter=",", names=True)
    places = {"panel": (5, 5), "lesion": (15, 5), "lesion_box": (25, 5)}
    levels = np.column_stack([curves[name] for name in places])

    def painted(number):  # the last frame is held, so that the stream goes on
        pixels = np.tile(np.repeat(levels[min(number, len(levels) - 1)], 40), (40, 1))
        return Frame(
            arrival=0, device="Contrast", time=4000 + number / 10, pixels=pixels.round().astype("u1")
        )

    with playing(service, link, map(painted, itertools.count()), places, 1000) as (receiver, details):
        arrival_s = (
            first(details, "dce.r2", lambda fields: "arrival_time" in fields).fields["arrival_time"] - 4000
        )
        for name in places:
            reading = first(
                receiver,
                "perfusion",
                lambda fields, name=name: fields["target"] == name and fields.get("time", 0) > 4035,
            )
            parameters = reading.fields["parameters"]
            assert parameters["r2"] >= 0.9
            assert arrival_s + parameters["pt"] + parameters["int"] <= 18
