"""From a cine's frames to its parameter maps, in one call and with the same steps as the live service."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike

from sonograde.models.arrays import Array, Floats
from sonograde.models.dce.analysis import NO_PASSAGE, RejectedBolus, analyse
from sonograde.models.dce.bolus import NO_BASELINE, BolusCollector, next_refresh_s
from sonograde.models.dce.config import CONFIG
from sonograde.models.dce.fan import FanMask
from sonograde.models.dce.frames import Binner, FrameScreening, PanelFrame, TimeBin
from sonograde.models.dce.imaging_plane import ImagingPlane, follow_plane
from sonograde.models.dce.screen import Box, PanelLayout, ScreenSettings
from sonograde.models.errors import InputError


@dataclass(frozen=True, kw_only=True, eq=False)
class ParameterMaps:
    """The maps of one bolus."""

    maps: dict[str, Floats]
    """Each parameter of `parameters.UNITS`, as float32 (rows, columns). NaN is unknown."""
    covariance: Floats
    """(rows, columns, 4, 4) of ln PI, PT, ln μ and ln κ, as `uncertainty` uses it."""
    cell_to_plane: Floats
    """(4, 4) from a map's (column, row, 0, 1) to mm from the frame's first pixel."""
    arrival_s: float
    """When the contrast arrived in the plane, on the frames' clock. `at` and `pt` count from it."""


def parameter_maps(
    frames: Iterable[Array],
    times_s: ArrayLike,
    spacing_mm: float | tuple[float, float],
    dynamic_range_db: float,
    *,
    crop: Box | None = None,
    bmode_crop: Box | None = None,
) -> ParameterMaps:
    """Compute the fourteen parameter maps of Wildeboer et al. (2017) for the first bolus in a cine.

    `frames` are (rows, columns) grey or (rows, columns, 3) colour pictures with levels from 0 to 255, which
    span `dynamic_range_db`. They must begin before the contrast arrives. `times_s` is (frames,) and rises.
    `spacing_mm` is the size of a pixel, as one number or as (across, down). `crop` is the contrast panel as
    (left, top, right, bottom) in pixels, and `bmode_crop` is a B-mode panel of the same size.

    Raises InputError, with the reason, if a frame cannot be read or no bolus can be measured.

    This bolus has a mean transit time of 20 s everywhere:

    >>> times_s = np.arange(0, 70, 0.2)
    >>> tau, mu, kappa = np.maximum(times_s - 5, 1e-6), 20.0, 0.6
    >>> bubbles = 1000 * np.sqrt(kappa / (2 * np.pi * tau)) * np.exp(-kappa * (tau - mu) ** 2 / (2 * tau))
    >>> grey = 40 + 255 / 40 * 10 * np.log10(1 + bubbles)
    >>> frames = np.random.default_rng(0).normal(grey[:, None, None], 5, (len(times_s), 24, 24))
    >>> found = parameter_maps(frames, times_s, spacing_mm=0.5, dynamic_range_db=40)
    >>> found.maps["mu"].shape, round(float(np.nanmedian(found.maps["mu"])))
    ((24, 24), 20)
    """
    times = np.asarray(times_s, dtype=float)
    if times.ndim != 1 or not np.isfinite(times).all() or (np.diff(times) <= 0).any():
        raise InputError("`times_s` must hold one finite time for each frame, in rising order.")
    if not all(0 < each < math.inf for each in (*np.ravel(spacing_mm), dynamic_range_db)):
        raise InputError("`spacing_mm` and `dynamic_range_db` must be positive.")
    screen = ScreenSettings(
        spacing_mm=spacing_mm, dynamic_range_db=dynamic_range_db, crop=crop, bmode_crop=bmode_crop
    )
    remaining = iter(frames)
    if (first := next(remaining, None)) is None or first.ndim not in (2, 3):
        raise InputError("`frames` must hold pictures of (rows, columns) or (rows, columns, 3).")
    layout = PanelLayout(screen, *first.shape[:2])
    bolus = _first_bolus(chain([first], remaining), times.tolist(), layout)
    timed = bolus.timed_cine()
    analysis = bolus.with_cause(analyse(timed.cine, timed.timing))
    if isinstance(analysis, RejectedBolus):
        raise InputError(analysis.reason)
    assert analysis.covariance is not None
    return ParameterMaps(
        maps=analysis.maps,
        covariance=analysis.covariance,
        cell_to_plane=bolus.cell_to_world,
        arrival_s=analysis.bolus.arrival_s,
    )


def _first_bolus(frames: Iterable[Array], times_s: list[float], layout: PanelLayout) -> BolusCollector:
    """Screen, bin and register frames until the first bolus has passed or can no longer be seen."""
    screening, binner = FrameScreening(layout.db_per_grey), Binner(layout.db_per_grey)
    fans: list[FanMask] = []
    plane: ImagingPlane | None = None
    bolus: BolusCollector | None = None
    refresh_s, untracked = -math.inf, np.eye(4)

    def take(newest: TimeBin | None) -> None:
        nonlocal plane, bolus
        if newest and bolus:
            bolus.add(newest)
        elif newest:
            plane = follow_plane(plane, newest, layout, fans)
            if wash_in := plane.wash_in(CONFIG.min_rise_db):
                if not wash_in.has_baseline:
                    raise InputError(NO_BASELINE)
                bolus = BolusCollector(plane, wash_in.arrival_s, plane.history[0].clock_s)

    for pixels, time_s in zip(frames, times_s, strict=True):
        if binner.is_full(time_s):
            take(binner.close())
        contrast, pictures = layout.panels(pixels)
        cells = [layout.cells(picture) for picture in pictures]
        if not screening.fault(cells[0], time_s, in_bolus=bolus is not None):
            fans = fans or [FanMask(layout, picture) for picture in pictures]
            binner.add(
                PanelFrame(
                    clock_s=time_s,
                    time=time_s,
                    plane_to_world=untracked,
                    contrast=contrast,
                    pictures=pictures,
                    cells=cells,
                )
            )
        if bolus and time_s - bolus.newest.last_s > CONFIG.abandon_after_s:
            return bolus
        if bolus and time_s + 1.5 * CONFIG.bin_s >= bolus.end_s:
            break
        if time_s >= refresh_s:
            refresh_s = next_refresh_s(refresh_s, time_s)
            if bolus and bolus.stop_if_enough():
                return bolus
    take(binner.close())
    if bolus is None:
        raise InputError(NO_PASSAGE)
    return bolus
