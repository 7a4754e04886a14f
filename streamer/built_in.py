"""Describes the two methods that come with Sonograde. `method.py` explains each field of a `Method`.

Reading a site file or a recording needs their descriptions and none of their kernels, which take 0.4 s to
import. So the functions here import a method's stream and model only when they are called.
"""

from typing import Any

from sonograde.models.dce.parameters import UNITS
from sonograde.models.folder import ModelFolder
from sonograde.models.rf.spectra_kernel import WINDOW
from sonograde.streamer.method import MapSpec, Method
from sonograde.streamer.results import Grade, Perfusion
from sonograde.streamer.settings import DceSettings, RfSettings
from sonograde.streamer.stream import Stream

_PROBABILITY = (0.0, 1.0)


def _load_rf_model(folder: ModelFolder) -> object:
    from sonograde.models.rf.model import RfModel

    return RfModel(folder)


def _new_rf_stream(settings: RfSettings, model: Any, training: bool) -> Stream:
    from sonograde.streamer.rf.stream import RfStream

    return RfStream(settings, model, training)


def _warm_rf(settings: RfSettings, model: Any) -> None:
    from sonograde.streamer.rf.stream import warm

    warm(settings, model)


def _rf_look_back(settings: RfSettings) -> tuple[float, int]:
    """Return the seconds and the number of past frames that a grade depends on.

    That is a little more than the window, since a hold's progress and its check for drift look further back.
    """
    frames = round(1.3 * WINDOW)
    return frames / settings.frame_rate_hz, frames


RF = Method(
    name="rf",
    title="RF",
    settings=RfSettings,
    load_model=_load_rf_model,
    new_stream=_new_rf_stream,
    reading=Grade,
    maps=(
        MapSpec("rf.bmode", is_picture=True),
        MapSpec("rf.malignancy", range=_PROBABILITY, suggests_targets=True),
        MapSpec("rf.confidence", range=_PROBABILITY),
        MapSpec("rf.class"),
    ),
    warm=_warm_rf,
    look_back=_rf_look_back,
    low_latency=True,
    recorded_map_interval_s=0.5,
)


def _load_contrast_model(folder: ModelFolder) -> object:
    from sonograde.models.dce.model import DceModel

    return DceModel(folder)


def _new_contrast_stream(settings: DceSettings, model: Any, training: bool) -> Stream:
    from sonograde.streamer.dce.stream import DceStream

    return DceStream(settings, model)


def _warm_contrast(settings: DceSettings, model: Any) -> None:
    from sonograde.streamer.dce.stream import warm

    warm(settings, model)


CONTRAST = Method(
    name="dce",
    title="contrast",
    settings=DceSettings,
    load_model=_load_contrast_model,
    new_stream=_new_contrast_stream,
    reading=Perfusion,
    maps=(
        MapSpec("dce.picture", is_picture=True),
        MapSpec("dce.malignancy", range=_PROBABILITY, suggests_targets=True),
        MapSpec("dce.confidence", range=_PROBABILITY),
        *(MapSpec(f"dce.{name}", unit) for name, unit in UNITS.items()),
    ),
    warm=_warm_contrast,
    look_back=lambda settings: (180.0, 0),  # a reading depends on a bolus and the baseline before it
    repeatable=False,  # an injection, unlike a hold, cannot simply be tried again
    baseline_s=22.0,  # finding a bolus takes up to 20 s of frames
)

METHODS = (RF, CONTRAST)
