"""Takes a cine to its maps. `analyse` measures a bolus that has passed, and `preview` one that is passing."""

from dataclasses import dataclass, replace

import numpy as np

from sonograde.models.arrays import Bools, Floats, Ints
from sonograde.models.dce.arrival import BolusTiming, plane_arrival
from sonograde.models.dce.cine import (
    Cine,
    TimeIntensityCurves,
    aligned_curves,
    calcified,
    without_second_pass,
)
from sonograde.models.dce.config import CONFIG
from sonograde.models.dce.curves import LOOK_AHEAD, FitEnds, aligned_halves, find_ends, speckle_variance
from sonograde.models.dce.fit import LdrwFit, fit_until, fit_with_covariance
from sonograde.models.dce.grid import blur, gaussian, known_mean, shifted
from sonograde.models.dce.parameters import PARAMETERS
from sonograde.models.dce.perfusion import curve_parameters, fitted_db
from sonograde.models.dce.plane_fit import PlaneFit, fit_plane
from sonograde.models.dce.registration import has_zoom, pattern_of, refined_path
from sonograde.models.dce.shared_terms import NO_TERMS, SharedTerms
from sonograde.models.dce.similarity import window_similarities

MAPS = (*PARAMETERS, "r2")
_CELLS_AT_ONCE = 1024
"""Curves are measured in groups of this many, which bounds the memory that they take."""
_MODEL_ERROR = np.array([0.05, 0.15, 0.03, 0.04])
"""The standard deviations of ln PI, PT, ln μ and ln κ that no residual shows: those of the baseline, the
arrival and the blur."""
_PER_DB_SCALE = np.array([4.0, 0.0, 0.2, 1.1])
"""How the same four move with the logarithm of the dB scale, on a curve that rises by 17 dB."""

NO_PASSAGE = "No bolus was seen to wash in and out. Hold the plane still, and inject again."
_SATURATED = "The contrast saturated the picture. Lower the gain or the dose, and inject again."
_UNEXPLAINED = (
    "The curves do not follow one bolus in one plane, so nothing was measured. "
    "Keep the probe and the scanner's settings still, and inject again."
)
_RAINBOW = "The picture's colours cannot be turned back into grey levels. Choose a grey or single-hue map."


@dataclass(frozen=True)
class RejectedBolus:
    """A bolus that cannot be measured, with the reason for the operator."""

    reason: str


ZOOMED = RejectedBolus(
    "The picture's scale changed during the bolus. Keep the scanner's depth and zoom, and inject again."
)
LEFT_PLANE = RejectedBolus(
    "The probe left the plane before the bolus had passed. Hold it still, and inject again."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class BolusCurves:
    """A plane's curves, and what all their fits have in common."""

    curves: TimeIntensityCurves
    arrival_s: float
    shared: SharedTerms = NO_TERMS
    after_peak_s: float = CONFIG.after_peak_s
    """How long after its peak a fit ends at the latest."""
    complete: bool = False
    """Whether no more bins will come, so that a parameter whose window is still open is unknown."""

    @property
    def times_s(self) -> Floats:
        """The (T,) time of each bin, from the contrast's arrival in the plane."""
        return self.curves.times_s - self.arrival_s


@dataclass(frozen=True, kw_only=True, eq=False)
class BolusAnalysis:
    """The maps of a bolus, with the curves that they were measured from."""

    bolus: BolusCurves
    maps: dict[str, Floats]
    """Each of MAPS, as (rows, columns) float32."""
    risen: Bools
    """The (rows, columns) cells that enhanced by at least `CONFIG.min_rise_db`."""
    covariance: Floats | None = None
    """(rows, columns, 4, 4) of ln PI, PT, ln μ and ln κ. A preview has none."""


@dataclass(frozen=True, eq=False)
class _CurveFits:
    """The fits of N curves."""

    ends: FitEnds
    ldrw: LdrwFit
    parameters: dict[str, Floats]
    """Each is (N,), and NaN where the fit is poor or unfinished."""
    covariance: Floats | None
    """(N, 4, 4) of ln PI, PT, ln μ and ln κ, if the bolus is complete."""


def analyse(cine: Cine, timing: BolusTiming) -> BolusAnalysis | RejectedBolus:
    """Compute the final maps of Wildeboer et al. (2017), or say why the cine gives none.

    The cine is registered again as a whole, the terms that its curves share are fitted, and each cell is then
    fitted given those terms.
    """
    if not cine.grey_scale.invertible:
        return RejectedBolus(_RAINBOW)
    times_s = cine.times_s[cine.present]
    patterns = None
    if cine.bmode is None:
        patterns = np.array(
            [pattern_of(cine.luma(number)) for number in np.flatnonzero(cine.present).tolist()]
        )
    path = refined_path(times_s, patterns, cine.pose_offsets, cine.alignments)
    if patterns is not None and has_zoom(patterns, path):
        return ZOOMED
    del patterns
    curves, grey = _whole_plane(cine, timing, path)
    surveyed = _evenly_spaced(np.flatnonzero(np.isfinite(curves.baseline)), CONFIG.surveyed_cells)
    plane = _fit_plane(curves, surveyed) if len(surveyed) else _no_passage(curves)
    if isinstance(plane, RejectedBolus):
        return plane
    arrival_s, arrival_was_seen = _arrival(curves.times_s, curves.levels_db(surveyed, plane.shared))
    after_peak_s = min(plane.first_pass_s, CONFIG.after_peak_s)
    bolus = BolusCurves(
        curves=curves, arrival_s=arrival_s, shared=plane.shared, after_peak_s=after_peak_s, complete=True
    )
    analysis = _measure(bolus, grey, cine.step_mm)
    if np.isfinite(analysis.maps["int"]).sum() < CONFIG.min_curves or analysis.covariance is None:
        return _no_passage(curves)
    if not arrival_was_seen:
        analysis.maps["at"][:] = analysis.maps["pt"][:] = np.nan
    by_scale = cine.grey_scale.relative_sd * _PER_DB_SCALE
    common = plane.covariance + np.diag(_MODEL_ERROR**2) + np.outer(by_scale, by_scale)
    return replace(analysis, covariance=analysis.covariance + common.astype(np.float32))


def preview(cine: Cine, timing: BolusTiming) -> BolusAnalysis:
    """Compute provisional maps, from the live registration's offsets and with no shared terms."""
    curves, grey = _whole_plane(cine, timing, np.array([each.offset for each in cine.alignments]))
    return _measure(
        BolusCurves(curves=curves, arrival_s=timing.arrival_s, after_peak_s=timing.after_peak_s),
        grey,
        cine.step_mm,
    )


def preview_box(cine: Cine, timing: BolusTiming, box: tuple[slice, slice]) -> BolusCurves:
    """Return the provisional curves of a box of cells, at a small share of `preview`'s cost."""
    path = np.array([each.offset for each in cine.alignments])
    path -= path[timing.placing(cine.times_s[cine.present])].mean(axis=0)
    curves = aligned_curves(cine, path, timing.in_baseline(cine.times_s), box)
    return BolusCurves(curves=curves, arrival_s=timing.arrival_s, after_peak_s=timing.after_peak_s)


def cell_parameters(bolus: BolusCurves, cells: Ints) -> dict[str, Floats]:
    """Return the parameters that each of N cells' own curve gives, as (N,). Cells are numbered row by row."""
    return _fit(bolus, bolus.curves.levels_db(cells, bolus.shared)).parameters


def fit_curve(
    bolus: BolusCurves, measured_db: Floats
) -> tuple[dict[str, float], tuple[Floats, float] | None]:
    """Fit one (T,) float32 curve of the bolus, in dB.

    Returns its parameters and, if it has a fit, the (T,) fitted first pass and the fit's end in s.
    """
    fits = _fit(bolus, measured_db[None])
    parameters = {name: float(values[0]) for name, values in fits.parameters.items()}
    if np.isnan(parameters["pt"]):
        return parameters, None
    return parameters, (fitted_db(fits.ldrw, bolus.times_s)[0], float(bolus.times_s[fits.ends.counts[0] - 1]))


def _whole_plane(cine: Cine, timing: BolusTiming, path: Floats) -> tuple[TimeIntensityCurves, Floats]:
    """Return every cell's curve and B-mode level, on a grid that lies where the tissue did on average."""
    centre = path[timing.placing(cine.times_s[cine.present])].mean(axis=0)
    in_baseline, (rows, columns) = timing.in_baseline(cine.times_s), cine.fan.shape
    usable = ~calcified(cine, path - centre, in_baseline)
    curves = aligned_curves(cine, path - centre, in_baseline, (slice(0, rows), slice(0, columns)), usable)
    grey = np.full(cine.fan.shape, np.nan, np.float32)
    if cine.bmode is not None:
        taps = (gaussian(CONFIG.blur_mm / step) for step in cine.step_mm)
        grey = blur(shifted(cine.bmode, np.round(-centre, 3)), *taps)
    return curves, np.where(np.isfinite(curves.baseline), grey, np.float32(np.nan))


def _no_passage(curves: TimeIntensityCurves) -> RejectedBolus:
    return RejectedBolus(_SATURATED if np.isnan(curves.grey_scale.grey).any() else NO_PASSAGE)


def _evenly_spaced(items: Ints, count: int) -> Ints:
    """Return at most `count` of the items, evenly spaced."""
    return np.take(items, np.linspace(0, len(items) - 1, min(count, len(items))).astype(np.int64))


def _uniform_curves(curves: TimeIntensityCurves, surveyed: Ints) -> Floats:
    """Return the mean curve of four cells 1 mm apart around each surveyed one, where those four agree. A
    border between two tissues follows no single bolus, and would bias the shared terms."""
    rows, columns = np.unravel_index(surveyed, curves.baseline.shape)
    places = [(rows + down, columns + across) for down in (-1, 1) for across in (-1, 1)]
    cells = (np.ravel_multi_index(each, curves.baseline.shape, mode="clip") for each in places)
    corners_db = np.array([curves.levels_db(each, NO_TERMS) for each in cells])
    means_db = known_mean(corners_db, 0).astype(np.float32)
    variance_db2 = np.nan_to_num(known_mean(known_mean((corners_db - means_db) ** 2, 0), 1), nan=np.inf)
    uniform: Floats = means_db[
        variance_db2 <= CONFIG.uniform_variance_ratio * np.median(variance_db2) + CONFIG.uniform_margin_db**2
    ]
    return uniform


def _fit_plane(curves: TimeIntensityCurves, surveyed: Ints) -> PlaneFit | RejectedBolus:
    """Fit the shared terms to a sample of curves that ranges from the earliest to the latest."""
    levels_db = _uniform_curves(curves, surveyed)
    ends = find_ends(levels_db, CONFIG.rough_fit_s, complete=True)
    rough = fit_until(curves.times_s, levels_db, ends.counts)
    usable = np.flatnonzero(np.isfinite(rough.mu * rough.alpha) & (rough.alpha > 0))
    if len(usable) < CONFIG.min_curves:
        return _no_passage(curves)
    chosen = _evenly_spaced(usable[np.argsort(ends.onset[usable], kind="stable")], CONFIG.plane_curves)
    width = max(2, -(-len(curves.times_s) // CONFIG.max_plane_points))
    count = len(curves.times_s) // width * width
    points = levels_db[chosen, :count].reshape(len(chosen), -1, width)
    times_s = curves.times_s[:count].reshape(-1, width)
    seen_s = known_mean(np.where(np.isfinite(points).any(axis=0), times_s, np.nan), 1)
    start = LdrwFit(*(each[chosen] for each in vars(rough).values()))
    plane = fit_plane(
        np.where(np.isfinite(seen_s), seen_s, times_s.mean(axis=1)), known_mean(points, 2), start
    )
    allowed_db = CONFIG.misfit_db + CONFIG.misfit_share * float(np.median(ends.peak_db[chosen]))
    if not plane.misfit_db <= allowed_db or np.ptp(plane.shared.gain_db(curves.times_s)) > CONFIG.max_gain_db:
        return RejectedBolus(_UNEXPLAINED)
    return plane


def _arrival(times_s: Floats, levels_db: Floats) -> tuple[float, bool]:
    """Time the arrival on the curves that enhance well, so that cells at the fan's edge do not delay it."""
    peaks_db = find_ends(levels_db, CONFIG.after_peak_s, complete=True).peak_db
    mean_db = known_mean(levels_db[peaks_db >= np.percentile(peaks_db[np.isfinite(peaks_db)], 75) / 2], 0)
    return plane_arrival(times_s[np.isfinite(mean_db)], mean_db[np.isfinite(mean_db)])


def _measure(bolus: BolusCurves, grey: Floats, step_mm: tuple[float, float]) -> BolusAnalysis:
    """Fit every cell's curve and compare it with its neighbours."""
    times_s, cells = bolus.times_s, np.flatnonzero(np.isfinite(bolus.curves.baseline))
    maps = {name: np.full(grey.shape, np.nan, np.float32) for name in MAPS} | {"grey": grey}
    risen = np.zeros(grey.shape, bool)
    covariance = np.full((*grey.shape, 4, 4), np.nan, np.float32) if bolus.complete else None
    halves = np.full((2, grey.size, round(CONFIG.correlation_s)), np.nan, np.float32)
    for first in range(0, len(cells), _CELLS_AT_ONCE):
        some = cells[first : first + _CELLS_AT_ONCE]
        levels_db = bolus.curves.levels_db(some, bolus.shared)
        fits = _fit(bolus, levels_db)
        for name, values in fits.parameters.items():
            maps[name].ravel()[some] = values
        risen.ravel()[some] = fits.ends.peak_db >= CONFIG.min_rise_db
        starts = np.interp(fits.parameters["at"], times_s, np.arange(len(times_s)))
        halves[:, some] = aligned_halves(levels_db, starts)
        if covariance is not None:
            covariance.reshape(-1, 4, 4)[some] = fits.covariance
    if np.isfinite(halves[0, :, -1]).any():
        speckle_db2 = speckle_variance(
            bolus.curves.levels_db(_evenly_spaced(cells, CONFIG.surveyed_cells), bolus.shared)
        )
        maps["r"], maps["rho"] = window_similarities(halves.reshape(2, *grey.shape, -1), step_mm, speckle_db2)
    return BolusAnalysis(bolus=bolus, maps=maps, risen=risen, covariance=covariance)


def _fit(bolus: BolusCurves, levels_db: Floats) -> _CurveFits:
    """Fit the first passes of (N, T) curves."""
    times_s, curves = bolus.times_s, without_second_pass(levels_db, bolus.shared.second_pass)
    ends, covariance = find_ends(curves, bolus.after_peak_s, bolus.complete), None
    if bolus.complete:
        fit, covariance = fit_with_covariance(times_s, curves, ends.counts * ends.closed)
    else:
        falling = ends.closed | (ends.peak < ends.counts - LOOK_AHEAD - 1)
        fit = fit_until(times_s, curves, ends.counts * falling)
    found = curve_parameters(fit)
    found["int"] = times_s[ends.counts - 1] - found["pt"]
    good = (fit.r2 >= CONFIG.min_r2) & (found["int"] > np.where(ends.closed, 0, CONFIG.provisional_fall_s))
    good &= found["pi"] < 10 ** (ends.peak_db / 10 + 1)
    found = dict(zip(found, np.where(good, [*found.values()], np.nan), strict=True))
    # A curve with no skew fits well, but at any large μ.
    for name in ("mu", "kappa", "lambda"):
        found[name][~(fit.mu <= CONFIG.window_s)] = np.nan
    if not bolus.complete:
        rising = ~good & ~ends.closed & (ends.counts > 0)
        found["pi"][rising] = 10 ** (ends.peak_db[rising] / 10) - 1
        found["at"][rising] = times_s[ends.onset[rising]]
    return _CurveFits(ends, fit, found | {"r2": fit.r2}, covariance)
