"""Simulated boluses, with speckle and recirculation, against their true parameters."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

from sonograde.models.folder import PHANTOM_MODELS, read_folder
from sonograde.streamer.events import Mark
from sonograde.streamer.results import Map
from sonograde.tools.benchmarks.dce import median_errors
from sonograde.tools.simulator.dce import Bolus, DceFaults
from sonograde.tools.simulator.dce_patient import DcePatient
from sonograde.tools.simulator.dce_scanner import DceScanner
from sonograde.tools.simulator.rf_patient import Lesion
from support.cines import Cine, Viewer, analysed, targets, world_mm

MODEL = read_folder(PHANTOM_MODELS / "dce")
SPOTS = targets(lesion=(10, 18), benign=(-8, 15))


@cache
def simulated(breathing_mm=0):
    patient = DcePatient(901, (Lesion(10, 18, "4+4", 6),))
    scanner = DceScanner(columns=160, rows=104)
    bolus = Bolus(patient, scanner, injection_s=11, faults=DceFaults(breathing_mm=breathing_mm))
    frames = list(bolus.events(85))
    return bolus, frames, analysed(scanner.settings(), [SPOTS, *frames], MODEL)


def test_errors_are_small_and_breathing_adds_little():
    still, moving = (median_errors(bolus, viewer.maps) for bolus, _, viewer in (simulated(), simulated(2)))
    assert (still <= (0.1, 0.2, 1.5)).all()
    assert (moving <= 1.5 * still).all()


def test_the_model_finds_the_lesion_in_the_map_and_at_the_target():
    bolus, _, viewer = simulated()
    malignancy = viewer.maps["malignancy"]
    labels = bolus.labels(*np.moveaxis(world_mm(malignancy)[..., :2], -1, 0))
    assert np.nanmean(malignancy.pixels[labels == 2]) > 0.7 > 0.3 > np.nanmean(malignancy.pixels[labels == 1])
    assert (malignancy.model, malignancy.simulated, malignancy.final) == (MODEL.identity, True, True)
    lesion, benign = viewer.reading("lesion"), viewer.reading("benign")
    assert (lesion.status, lesion.model, lesion.simulated) == ("ok", MODEL.identity, True)
    assert lesion.score > 0.5 > benign.score
    assert all(each.score is None for each in viewer.readings("lesion") if each.status != "ok")


def test_a_model_of_format_1_still_serves():
    bolus, frames, _ = simulated()
    model = read_folder(Path(__file__).parents[2] / "fixtures/format-1/dce")
    viewer = analysed(bolus.scanner.settings(), [SPOTS, *frames], model)
    assert viewer.reading("lesion").score > 0.5 > viewer.reading("benign").score


@pytest.mark.parametrize("marked_at", [11, 1])
def test_a_mark_on_time_or_early_changes_no_class(marked_at):
    bolus, frames, unmarked = simulated()
    events = sorted([Mark(arrival=marked_at, what="bolus"), *frames], key=lambda event: event.arrival)
    marked = analysed(bolus.scanner.settings(), events, MODEL)
    np.testing.assert_array_equal(marked.maps["malignancy"].pixels, unmarked.maps["malignancy"].pixels)


def test_provisional_maps_do_not_call_benign_tissue_malignant_as_it_peaks():
    bolus, frames, final = simulated()
    viewer = Viewer(bolus.scanner.settings(), MODEL)
    for first in range(0, 425, 25):
        viewer.feed(*frames[first : first + 25])
    benign = final.maps["malignancy"].pixels < 0.2
    rolling = [each for each in viewer.results if isinstance(each, Map) and each.name == "dce.malignancy"]
    assert max((each.pixels[benign] > 0.5).mean() for each in rolling) < 0.02
    assert not rolling[-1].final
    assert (
        rolling[-1].pixels[np.linalg.norm(world_mm(rolling[-1]) - (10, 18, 0), axis=-1) < 4] > 0.5
    ).mean() > 0.95


def test_a_bolus_unlike_any_in_training_is_unfamiliar():
    cine = Cine(noise=3)
    cine.truth = {"mu": np.full(cine.shape, 9.0), "kappa": 6.0, "t0": 3.0}
    viewer = analysed(cine.settings(), [targets(a=(10, 10)), *cine.frames(60)], MODEL)
    assert (viewer.reading("a").status, viewer.reading("a").score) == ("unfamiliar", None)
    assert np.isnan(viewer.maps["malignancy"].pixels).all()
