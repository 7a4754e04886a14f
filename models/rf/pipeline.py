"""From frames to grades in one call, through the same steps that the live stream runs."""

from collections.abc import Iterable
from itertools import chain, zip_longest

import numpy as np
from numpy.typing import ArrayLike

from sonograde.models.arrays import Array
from sonograde.models.errors import InputError
from sonograde.models.rf.assessment import LEAVES_IMAGE, StripGrader, needle_rois
from sonograde.models.rf.baseband import SIGNAL_NAMES
from sonograde.models.rf.geometry import Outline
from sonograde.models.rf.hold import HoldTracker
from sonograde.models.rf.layout import FrameLayout, RfLayout
from sonograde.models.rf.limits import Refusal
from sonograde.models.rf.model import Assessment, RfModel
from sonograde.models.rf.resampling import FrameStamp
from sonograde.models.rf.signal_checks import unusable_values
from sonograde.models.rf.spectra_kernel import WINDOW


def grade_frames(
    frames: Iterable[Array],
    geometry: Outline | FrameLayout,
    targets_mm: ArrayLike,
    model: RfModel,
    *,
    times_s: ArrayLike,
    needle_angle_deg: ArrayLike = 0.0,
) -> list[Assessment]:
    """Grade the needle's path through each target, from the hold that the frames end with.

    `frames` are (lines, samples) each, and `times_s` (frames,) holds when they were taken. They must come at
    the model's frame rate or faster, and end with a steady window: 5 s at 20 frames a second. `geometry` is
    the outline of real RF, or a layout for I/Q, another orientation or B-mode pictures. `targets_mm` is
    (N, 2), x and depth in the image. The needle's angle is one for all, or (N,).

    Returns what the live service would say after the last frame: for each target a `core` with its grade, or
    a `refusal` that says why there is none. The method is that of Azizi et al. 2016, on spectra from which
    the hand's motion has been removed (`displacement.py`). Raises InputError for frames that the model cannot
    use.

    >>> from sonograde.models.folder import PHANTOM_MODELS, read_folder
    >>> from sonograde.tools.simulator.rf import Hold, RfScanner
    >>> from sonograde.tools.simulator.rf_patient import Lesion, RfPatient
    >>> scanner, times_s = RfScanner.sector(48), np.arange(100) / 20
    >>> hold = Hold(RfPatient(3, lesions=(Lesion(-6, 22, "4+4", radius_mm=6),)), scanner)
    >>> model = RfModel(read_folder(PHANTOM_MODELS / "rf"))
    >>> frames, targets_mm = map(hold.frame, times_s), [(-6, 22), (6, 22)]
    >>> found = grade_frames(frames, scanner.geometry.outline, targets_mm, model, times_s=times_s)
    >>> [each.core.grade for each in found]
    ['GS>=4+3', 'benign']
    """
    places_mm, times = np.array(targets_mm, float, ndmin=2), np.asarray(times_s, float)
    if places_mm.shape[1:] != (2,) or not np.isfinite(places_mm).all():
        raise InputError("`targets_mm` must hold x and depth for each target, as (N, 2).")
    if times.ndim != 1 or not len(times) or not np.isfinite(times).all() or (np.diff(times) <= 0).any():
        raise InputError("`times_s` must hold a time for each frame, and the times must grow.")
    if model.thresholds.tells == "nothing":
        raise InputError("The RF model found cancer no better than chance in held-out patients.")

    frames = map(np.asarray, frames)
    if (first := next(frames, None)) is None:
        raise InputError("There are no frames.")
    layout = geometry if isinstance(geometry, FrameLayout) else RfLayout(first.shape, first.dtype, geometry)
    if problem := layout.problem():
        raise InputError(problem)
    if layout.signal != model.features.signal:
        trained, given = SIGNAL_NAMES[model.features.signal], SIGNAL_NAMES[layout.signal]
        raise InputError(f"The RF model was trained on {trained}, not {given}.")
    rate_hz = model.features.frame_rate_hz
    hold = HoldTracker(layout, rate_hz, WINDOW, keep_frames=model.features.recipe != "aligned")
    angles_deg = np.broadcast_to(np.asarray(needle_angle_deg, float), len(places_mm))
    needles, grader = needle_rois(layout.grid, places_mm, angles_deg), StripGrader()

    strips = []
    for pixels, time_s in zip_longest(chain([first], frames), times.tolist()):
        if pixels is None or time_s is None:
            raise InputError("`times_s` must hold exactly one time for each frame.")
        if (pixels.shape, pixels.dtype) != (layout.shape, layout.dtype):
            raise InputError(f"Every frame must be {layout.shape} {layout.dtype}.")
        if unusable := unusable_values(pixels, layout.signal):
            raise InputError(unusable[1])
        frame = layout.arrange(
            pixels.copy()
        )  # the hold keeps a few frames, and the caller may reuse its array
        if not hold.is_repeat(frame):
            hold.add(frame, time_s, FrameStamp(time_s, stamped=True, number=None))
        strips = grader.grade(range(len(needles.places_mm)), needles, hold.full, model) if hold.full else []

    reason = f"The frames do not end with {WINDOW} steady ones of tissue, at {rate_hz:g} a second."
    unfinished = Assessment(None, Refusal("filling", reason))
    graded = (strip.assessment for strip in strips if strip.assessment)
    return [
        next(graded, unfinished) if fits else Assessment(None, LEAVES_IMAGE) for fits in needles.has_strip
    ]
