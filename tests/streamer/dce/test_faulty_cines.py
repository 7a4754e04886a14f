"""One of each fault that bends a whole plane. `python -m support.faulty_cines` runs all their sizes."""

from dataclasses import replace

import numpy as np
import pytest

from sonograde.adapters.files.source import open_source
from sonograde.adapters.site import Site
from sonograde.models.folder import PHANTOM_MODELS, read_folder, write_folder
from sonograde.streamer.events import Frame
from sonograde.streamer.settings import DceSettings
from support.cines import Cine, Viewer, analysed, frame, targets
from support.dce_pixels import trained_model
from support.faulty_cines import SPOTS, FaultyCine, judge

MODEL = read_folder(PHANTOM_MODELS / "dce")


@pytest.mark.parametrize(
    "cine",
    [
        FaultyCine(second_pass=(0.6, 12, 0)),
        FaultyCine(second_pass=(0.6, 16, 4), gain=(-3, 30, 5), seed=1),
        FaultyCine(gain=(-6, 18, 4), seed=2),
        FaultyCine(tint="copper", baseline=10, seed=3),
        FaultyCine(breathing=(4, 4), seed=4),
    ],
    ids=["second pass", "broad second pass and gain", "gain in the wash-in", "tint", "breathing"],
)
def test_a_fault_that_the_model_holds_is_undone(cine):
    outcome = judge(cine)
    assert max(outcome.lesion_called_benign, outcome.benign_called_malignant) < 0.03
    assert outcome.scored > 0.8
    assert abs(outcome.kappa_bias) < 0.1
    assert outcome.intervals == 3 * len(SPOTS) and outcome.intervals_true >= 0.7 * outcome.intervals


@pytest.mark.parametrize(
    ("cine", "advice"),
    [
        (FaultyCine(slide=(20, 10), witness="pose"), "plane"),
        (FaultyCine(slide=(14, 20), witness="panel"), "plane"),
        (FaultyCine(zoom=(1.1, 18), texture=8), "zoom"),
    ],
)
def test_a_lost_plane_or_a_zoom_gives_no_score_and_says_what_to_do(cine, advice):
    viewer = analysed(cine.settings(), [targets(a=SPOTS["a"]), *cine.events()], MODEL)
    assert all(each.score is None for each in viewer.readings("a"))
    assert not any(
        np.isfinite(each.pixels).any()
        for each in viewer.results
        if getattr(each, "name", "") == "dce.malignancy"
    )
    assert any(advice in (each.reason or "") for each in viewer.readings("a") if not each.final)
    assert advice in viewer.reading("a").reason and viewer.reading("a").bolus.state == "interrupted"


@pytest.mark.parametrize(
    "cine", [FaultyCine(zoom=(1.1, 18), texture=8, seed=3), FaultyCine(zoom=(1.4, 36), seed=8)]
)
def test_a_zoom_that_single_bins_do_not_show_is_found_once_the_bolus_has_passed(cine):
    viewer = analysed(cine.settings(), [targets(a=SPOTS["a"]), *cine.events()], MODEL)
    assert set(viewer.maps) == {"picture"}
    assert viewer.reading("a").score is None and "zoom" in viewer.reading("a").reason


def test_only_a_reading_with_neither_pose_nor_panel_is_flagged():
    def flags(witness):
        cine = FaultyCine(witness=witness)
        return (
            Viewer(cine.settings()).feed(targets(a=SPOTS["a"]), next(iter(cine.events()))).reading("a").flags
        )

    assert [flags(witness) for witness in (None, "pose", "panel")] == [("plane_unverified",), None, None]


def test_noise_widens_the_intervals_and_leaves_a_borderline_class_unsettled():
    def measured(noise):
        cine = Cine(noise=noise, texture=0, shape=(40, 40))
        cine.truth = {"mu": 16 + cine.x / 2, "kappa": 0.8 - cine.x / 45, "t0": 5.0}
        viewer = analysed(cine.settings(), [targets(a=(10, 10)), *cine.frames(62)], MODEL)
        low, high = viewer.reading("a").intervals["kappa"]
        confident = viewer.maps["confidence"].pixels >= 0.5
        return high / low, np.isnan(viewer.maps["malignancy"].pixels[confident]).mean()

    (quiet, quiet_withheld), (noisy, noisy_withheld) = measured(4), measured(35)
    assert 1 < quiet < 1.2 < 1.3 < noisy
    assert noisy_withheld > max(2 * quiet_withheld, 0.03)


def test_a_targets_score_never_contradicts_the_pixels_around_it(tmp_path):
    trained = trained_model(parameters=("mu",), min_confidence=0)  # its classes have a μ of 8 and 10 s
    write_folder(tmp_path, trained.manifest, trained.files)
    cine = Cine(texture=0, noise=3)
    cine.truth = {"mu": np.where(cine.x > 13.7, 7.0, 11.0), "kappa": 0.9, "t0": 8.0}
    rim = {f"t{step}": (12 + step / 2, 10) for step in range(8)}
    viewer = analysed(cine.settings(), [targets(**rim), *cine.frames(62)], read_folder(tmp_path))
    readings = [viewer.reading(name) for name in rim]
    assert {each.score > 0.5 for each in readings if each.score is not None} == {False, True}
    assert any("border" in (each.reason or "") for each in readings)
    for reading, (x_mm, _) in zip(readings, rim.values(), strict=True):
        around = viewer.maps["malignancy"].pixels[19:22, round(2 * x_mm) - 1 : round(2 * x_mm) + 2]
        assert reading.score is None or not (abs(around - reading.score) > 0.5).any()


def test_curves_that_no_bolus_could_draw_give_no_maps_and_say_why():
    cine = Cine(texture=0)
    ripples = np.random.default_rng(0).uniform(0, 6.3, (6, 7)).repeat(8, 0).repeat(8, 1)

    def rippled(time, grey):
        return grey + (grey - cine.baseline) * 0.35 * np.sin(time * 0.9 + ripples)

    viewer = analysed(cine.settings(), [targets(a=(18, 10)), *cine.frames(70, edit=rippled)], MODEL)
    reading = viewer.reading("a")
    assert (reading.status, reading.final, reading.parameters) == ("bad_signal", True, None)
    assert "inject again" in reading.reason
    assert set(viewer.maps) == {"picture"}


def test_a_rainbow_colour_map_is_refused():
    def rainbow(time, grey):
        return (127 + 127 * np.cos(grey[..., None] / 40 + np.array([0, 2.1, 4.2]))).astype(np.uint8)

    cine = Cine(noise=19)
    viewer = analysed(cine.settings(), [targets(a=(18, 10)), *cine.frames(62, edit=rainbow)])
    assert not any(each.type == "map" and each.final for each in viewer.results)


@pytest.mark.parametrize("rate_hz", [0.5, 2, 12])
@pytest.mark.parametrize("spacing_mm", [0.08, 0.2, 0.5])
def test_a_real_b_mode_sweep_gives_no_perfusion(data, rate_hz, spacing_mm):
    settings = DceSettings(spacing_mm=spacing_mm, dynamic_range_db=50)
    source = open_source(data / "plus/NwirePhantomFreehandCropped.igs.mha", Site(dce=settings), "dce")
    pictures = [each.pixels for each in source.events() if isinstance(each, Frame)]
    there_and_back = (pictures + pictures[::-1]) * max(int(rate_hz), 1)
    for sweep in pictures, there_and_back:
        viewer = analysed(settings, [frame(at / rate_hz, pixels) for at, pixels in enumerate(sweep)], MODEL)
        assert not any(each.type == "map" and each.final for each in viewer.results)


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("first_shape", [(96, 128), (20, 24)])
def test_the_frame_size_in_use_is_the_one_that_is_analysed(colour, first_shape):
    def shown(time, grey):
        return np.dstack([grey] * 3) if colour else grey

    cine, stray = Cine(), frame(-0.2, shown(0, np.full(first_shape, 40, np.uint8)))
    frames = [replace(each, time=each.time + 1) for each in (stray, *cine.frames(62, edit=shown))]
    kappa = analysed(cine.settings(), frames).maps["kappa"].pixels
    assert kappa.shape == cine.shape and np.isfinite(kappa).mean() > 0.95
