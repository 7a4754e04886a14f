"""`models` alone takes frames to a grade, and says what the engine says."""

import numpy as np
import pytest

from sonograde.models.errors import InputError
from sonograde.models.folder import PHANTOM_MODELS, read_folder
from sonograde.models.rf.model import RfModel
from sonograde.models.rf.pipeline import grade_frames
from sonograde.tools.simulator.rf import Hold, RfScanner
from sonograde.tools.simulator.rf_patient import Lesion, RfPatient
from support.rf_live import as_events, run

SCANNER, FOLDER = RfScanner.sector(32), read_folder(PHANTOM_MODELS / "rf")
TIMES_S = np.arange(110) / 20 + 1


@pytest.fixture(scope="module")
def frames():
    return [pixels for _, pixels in Hold(RfPatient(2, (Lesion(0, 26, "4+3"),)), SCANNER).frames(5.5)]


def graded(frames, targets_mm, times_s=TIMES_S):
    return grade_frames(frames, SCANNER.geometry.outline, targets_mm, RfModel(FOLDER), times_s=times_s)


def test_the_grade_is_the_engines(frames):
    live = run(SCANNER.settings(), as_events(frames), at=[(0, 26)], model=FOLDER)[-1]
    inside, outside = graded(frames, [(0, 26), (0, 1)])
    assert (live.status, inside.core.grade, inside.core.rois) == ("ok", live.grade, live.rois)
    assert inside.core.score == pytest.approx(live.score, abs=1e-6)
    assert (outside.core, outside.refusal.status) == (None, "out_of_plane")


def test_too_few_frames_give_no_grade_and_wrong_times_an_error(frames):
    (short,) = graded(frames[:60], [(0, 26)], TIMES_S[:60])
    assert (short.core, short.refusal.status) == (None, "filling")
    with pytest.raises(InputError, match="one time for each frame"):
        graded(frames[:5], [(0, 26)])
