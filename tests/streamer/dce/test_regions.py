"""The mean curve of a region, on a painted cine whose true curves are known."""

import numpy as np
import pytest

from sonograde.streamer.scheduler import Scheduler
from support.cines import BENIGN, LESION, Cine, Viewer, ldrw

CINE = Cine()
AROUND_LESION = [(16.25, 8.25, 0), (20.25, 8.25, 0), (20.25, 11.25, 0), (16.25, 11.25, 0)]


@pytest.fixture(scope="module")
def run():
    """The reader of the bolus while it passes, and the viewer once it is over."""
    viewer = Viewer(CINE.settings()).feed(*CINE.frames(30))
    return viewer.engine.region_reader(), viewer.feed(*CINE.frames(62, 30)).end()


def test_an_outline_gives_the_true_curve_and_its_parameters(run):
    passing, viewer = run
    curve = viewer.engine.region_reader()(AROUND_LESION)
    assert (curve.area_mm2, curve.bolus_number, curve.final) == (12, 1, True)
    for name in ("mu", "kappa"):
        assert curve.parameters[name] == pytest.approx(LESION[name], rel=0.1)
    assert np.abs(curve.measured_db - curve.fitted_db)[curve.times_s <= curve.fit_end_s].mean() < 0.3
    early = passing(AROUND_LESION)
    assert (early.final, early.area_mm2) == (False, 12)
    assert early.parameters["pi"] == pytest.approx(curve.parameters["pi"], rel=0.1)


def test_two_tissues_are_averaged_as_intensities_and_not_in_db(run):
    _, viewer = run
    mask = np.zeros(CINE.shape, bool)
    mask[17:23, 33:39] = mask[29:35, 9:15] = True
    curve = viewer.engine.region_reader()(mask)
    times_s = curve.times_s + viewer.maps["pt"].arrival_time
    true_db = 10 * np.log10(1 + (ldrw(times_s, 1000, **LESION) + ldrw(times_s, 1000, **BENIGN)) / 2)
    assert np.abs(curve.measured_db - true_db).mean() < 0.3


def test_a_region_of_one_cell_equals_the_maps(run):
    _, viewer = run
    mask = np.zeros(CINE.shape, bool)
    mask[20, 36] = True
    parameters = viewer.engine.region_reader()(mask).parameters
    assert {"mu", "kappa", "pi", "pt", "wit", "r2"} < set(parameters)
    for name, value in parameters.items():
        assert value == pytest.approx(viewer.maps[name].pixels[20, 36], rel=1e-3)


def test_there_is_no_curve_off_the_plane_off_the_picture_or_without_a_bolus(run):
    read = run[1].engine.region_reader()
    for offset in ((0, 0, 3), (80, 0, 0), (np.nan, 0, 0)):
        assert read(np.add(AROUND_LESION, offset).tolist()) is None
    assert read(AROUND_LESION[:2]) is None
    assert Viewer(CINE.settings()).engine.region_reader() is None


def test_the_scheduler_answers_for_the_bolus_that_is_shown():
    scheduler = Scheduler(Viewer(CINE.settings()).feed(*CINE.frames(62)).end().engine)
    answer = scheduler.region_curve(AROUND_LESION)
    scheduler.start()
    try:
        assert answer.result(60).area_mm2 == 12
    finally:
        scheduler.stop(10)
