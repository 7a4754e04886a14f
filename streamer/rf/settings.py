"""What the site's [rf] section means for the frames and the model, and whether they suit each other."""

import math

from sonograde.models.errors import InputError
from sonograde.models.rf.baseband import SIGNAL_NAMES, Signal
from sonograde.models.rf.layout import FrameLayout, PictureLayout, RfLayout, signal_of
from sonograde.models.rf.model import RfModel
from sonograde.streamer.events import Frame
from sonograde.streamer.settings import Geometry, RfSettings


def orientation_problem(frame: Frame, settings: RfSettings) -> str | None:
    """Say so if RF is labelled as a picture, and the site file does not say how it really lies."""
    if not frame.picture_orientation or settings.orientation or settings.samples == "bmode":
        return None
    return (
        f"The RF is labelled {frame.picture_orientation}, which is a picture's orientation, so its depth or "
        "its lines may be reversed. Add `orientation` to [rf], and check it on a phantom."
    )


def layout_of(frame: Frame, settings: RfSettings, geometry: Geometry | None) -> FrameLayout:
    """Return how to read a frame. `geometry` is the site's for this frame's size, if the site has several."""
    shape, dtype = frame.pixels.shape, frame.pixels.dtype
    if settings.samples == "bmode":
        assert settings.spacing_mm and settings.dynamic_range_db
        placement = settings.crop, settings.origin_px, settings.flip
        return PictureLayout(shape, dtype, settings.spacing_mm, settings.dynamic_range_db, *placement)
    return RfLayout(
        shape,
        dtype,
        (geometry or settings.geometry[0]).outline,
        settings.samples or frame.samples or "real",
        settings.orientation or frame.orientation or "FM",
    )


def check_settings(settings: RfSettings, model: RfModel | None) -> None:
    """Raise InputError if the settings are incomplete, or if the model cannot serve them."""
    if settings.samples == "bmode":
        if missing := [
            name for name in ("spacing_mm", "dynamic_range_db") if getattr(settings, name) is None
        ]:
            raise InputError(f"B-mode pictures need `{'` and `'.join(missing)}` in the site file's [rf].")
    elif not settings.geometry:
        raise InputError(
            "RF frames do not say where their samples lie. Add `geometry` to the site file's [rf], such as "
            '{ kind = "convex", radius_mm = [10, 60], angle_deg = [-70, 70] } or '
            '{ kind = "linear", width_mm = 38, depth_mm = [0, 55] }. '
            'For B-mode pictures, add `samples = "bmode"` and `spacing_mm` instead.'
        )
    shapes = [geometry.shape for geometry in settings.geometry]
    if len(set(shapes)) < len(shapes):
        raise InputError(
            "Two entries of [rf] `geometry` would hold for the same frames. "
            "Give each its own `shape = [lines, samples]`."
        )
    if model and model.thresholds.tells == "nothing":
        raise InputError(
            "The RF model found cancer no better than chance in held-out patients, so it gives no grades. "
            "Leave out [rf] `model`, check the sheet, and train again with more patients."
        )
    if model and not math.isclose(model.features.frame_rate_hz, settings.frame_rate_hz, rel_tol=1e-3):
        raise InputError(
            f"The RF model was trained at {model.features.frame_rate_hz:g} frames a second, and [rf] "
            f"`frame_rate_hz` is {settings.frame_rate_hz:g}. Set it to match, or train a model at that rate."
        )
    if model and settings.samples and model.features.signal != signal_of(settings.samples):
        raise InputError(wrong_samples(model, signal_of(settings.samples)))


def wrong_samples(model: RfModel, given: Signal) -> str:
    """Return the message for frames that hold another signal than the model learned."""
    return (
        f"The RF model was trained on {SIGNAL_NAMES[model.features.signal]}, not {SIGNAL_NAMES[given]}. "
        "Check [rf] `samples`, or train another model."
    )
