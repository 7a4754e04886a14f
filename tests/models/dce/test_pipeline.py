import subprocess
import sys

import numpy as np
import pytest

from sonograde.models.dce import parameter_maps
from sonograde.models.errors import InputError
from support.cines import RANGE_DB, Cine, analysed


def maps_of(frames, cine):
    return parameter_maps(
        [each.pixels for each in frames], [each.time for each in frames], cine.spacing_mm, RANGE_DB
    )


@pytest.mark.parametrize(
    ("cine", "end_s", "edit"),
    [
        (Cine(breathing_mm=1), 75, lambda time, grey: grey),
        (Cine(rate_hz=20), 48, lambda time, grey: grey * (not 30 < time < 31)),
    ],
    ids=["breathing", "a short, quick clip with a blackout"],
)
def test_the_maps_of_a_cine_are_those_of_the_live_engine(cine, end_s, edit):
    frames = cine.frames(end_s, edit=edit)
    found, live = maps_of(frames, cine), analysed(cine.settings(), frames).maps
    assert set(found.maps) == set(live) - {"picture"}
    assert np.isfinite(found.maps["mu"]).mean() > 0.5
    for name, pixels in found.maps.items():
        np.testing.assert_array_equal(pixels, live[name].pixels)
    np.testing.assert_array_equal(found.cell_to_plane, live["mu"].index_to_world)
    assert found.arrival_s == pytest.approx(live["mu"].arrival_time)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda frames: frames[:20], "No bolus was seen"),
        (lambda frames: frames[60:], "before a baseline"),
        (lambda frames: frames[::-1], "rising order"),
        (lambda frames: [], "must hold pictures"),
    ],
)
def test_a_cine_without_a_measurable_bolus_is_refused_with_the_reason(change, cause):
    with pytest.raises(InputError, match=cause):
        maps_of(change(Cine().frames(30)), Cine())


def test_it_imports_neither_the_streamer_nor_scikit_learn():
    script = "import sys; from sonograde.models.dce import parameter_maps; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "sonograde.models.dce.pipeline" in modules
    assert not {"sonograde.streamer", "sklearn"} & set(modules)
