"""Finds where the tissue lies in each bin of a cine, and how precisely that is known.

There is one estimator, `match`. It regresses a bin's pattern on templates at every shift, and returns the
best shift with its variance. A faint pattern, or a front of contrast, gives a large variance and so moves
nothing. `PlaneRegistration` applies it to bins as they come, against the earlier ones. Once a bolus has
passed, `refined_path` applies it again against the bins on both sides, and carries the respiratory motion
across the stretches that had no pattern. `has_zoom` then looks for a change of scale that single bins did not
show. The method is our own.

A bin is the mean of 0.2 s of frames, and a template is a mean of other bins' aligned patterns.
A pattern is the picture's detail between about 1 and 9 mm, which leaves out depth gain and most of the
wash-in. Its pixels are two cells wide. Offsets are (down, across) in cells, from where the tissue first lay.
"""

import math
import statistics
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64

from sonograde.models.arrays import Bools, Floats, Ints
from sonograde.models.dce.config import CONFIG
from sonograde.models.dce.grid import shifted
from sonograde.models.kernels.compilation import kernel

_SURROUNDS = (2, 4)
"""Half the sides of the squares whose mean is subtracted from the picture. The wider is used if it fits."""
_PADDING = 12
"""A pattern ends in this many empty columns, so that its rows can be shifted as one long line."""
_ZOOMS = (0.5, 0.6, 0.7, 0.77, 0.84, 0.92, 1.09, 1.19, 1.3, 1.42, 1.65, 2.0)
"""The magnifications that are tried, which lie close enough together for one of them to match."""
_NO_ZOOMS = (0.975, 1.0, 1.025)
"""The controls for `_ZOOMS`. Resampling smooths noise, and so raises a correlation even without a zoom."""
_BREATHS_S = np.geomspace(CONFIG.min_breath_s, CONFIG.max_breath_s, 80)
"""The respiratory periods that are tried."""
_ROUNDS = 8
"""`refined_path` aligns and matches the bins at most this many times."""


@dataclass(frozen=True, eq=False)
class PanelMatch:
    """Where a template was found in a pattern."""

    offset: Floats
    variance: float
    """In cells², along the direction that is least sure. Infinite where the pattern was not found."""
    correlation: float


@dataclass(frozen=True, eq=False)
class BinAlignment:
    """Where the tissue lies in one bin, and whether the bin still shows the plane."""

    offset: Floats
    variance: float
    """The variance of the offset in cells². It is infinite if the pattern was not found."""
    drift: Floats
    """How far the tissue has slid on the picture, in cells and without respiration, while its pattern was
    `lasting`."""
    lasting: bool = False
    """Whether the pattern has been there for many seconds, so that it belongs to the tissue and not to a
    front of contrast."""
    departure: float = 0.0
    """How far the plane has been left, from 0 (not at all) to 1 (it is lost)."""
    lost: Literal["plane", "zoom"] | None = None


@kernel
def pattern_of(cells: Floats) -> Floats:
    """Band-pass float32 (rows, columns) cells, as a 2 × 2 mean less a wide mean.

    The result is (rows // 2, columns // 2 + padding), in grey levels. It is NaN near the fan's edge, where a
    gradient would be taken for detail.
    """
    rows, columns = cells.shape[0] // 2, cells.shape[1] // 2
    small, pattern = np.empty((rows, columns), f32), np.full((rows, columns + _PADDING), np.nan, f32)
    for row in range(rows):
        upper, lower = cells[2 * row], cells[2 * row + 1]
        for i in range(u64(columns)):
            left = u64(2) * i
            small[row, i] = (upper[left] + upper[left + u64(1)] + lower[left] + lower[left + u64(1)]) / f32(4)
    for reach in _SURROUNDS:
        tall, wide = np.empty(columns, f32), np.empty(max(columns - 2 * reach, 0), f32)
        for row in range(reach, rows - reach):
            tall[:], wide[:] = 0, 0
            for other in range(row - reach, row + reach + 1):
                for i in range(u64(columns)):
                    tall[i] += small[other, i]
            for step in range(u64(2 * reach + 1)):
                for i in range(u64(len(wide))):
                    wide[i] += tall[i + step]
            levels, line = small[row, reach:], pattern[row, reach:]
            for i in range(u64(len(wide))):
                detail = levels[i] - wide[i] / f32((2 * reach + 1) ** 2)
                line[i] = detail if detail == detail else line[i]
    return pattern


def match(pattern: Floats, templates: Floats, expected: Floats, variance: float) -> PanelMatch:
    """Find (1 or 2, rows, columns) templates in a (rows, columns) pattern.

    `expected` is the prior mean of the offset in cells, and `variance` its prior variance in cells². The best
    whole shift is refined by a parabola, whose curvature gives the variance of the result.
    """
    if templates.shape[1:] != pattern.shape:
        raise ValueError(f"A pattern of {pattern.shape} cannot be matched with {templates.shape[1:]}.")
    known, power, count = _known(pattern)
    faint = CONFIG.min_pattern_levels**2 * max(count, 1)
    centre, radius = np.rint(expected / 2), math.ceil(math.sqrt(variance)) + 1
    products = _products(known, templates, int(centre[0]), int(centre[1]), radius)
    flat = templates.reshape(len(templates), -1)
    slopes = np.linalg.solve(flat @ flat.T + faint * np.eye(len(flat)), products)
    # Two templates can extrapolate a pattern that fades or inverts, but their sum must still resemble it.
    explained = (slopes * products).sum(axis=0) / (power + faint) * (products.max(axis=0) > 0)
    explained = explained.clip(0, 1 - CONFIG.min_unexplained_share / 10).reshape(2 * radius + 1, -1)
    samples = count / CONFIG.pixels_per_sample
    log_likelihood = (
        -min(samples, CONFIG.max_match_samples) / 2 * np.log(1 + CONFIG.min_unexplained_share - explained)
    )
    steps = np.arange(-radius, radius + 1)
    down, across = ((2 * (middle + steps) - each) ** 2 for middle, each in zip(centre, expected, strict=True))
    row, column = divmod(
        int((log_likelihood - (down[:, None] + across) / (2 * variance)).argmax()), len(steps)
    )
    best = float(explained[row, column])
    not_found = PanelMatch(expected, math.inf, math.sqrt(best))
    if radius in (abs(steps[row]), abs(steps[column])) or samples * best < CONFIG.chance_chi2:
        return not_found
    around = np.sqrt(explained[row - 1 : row + 2, column - 1 : column + 2]).tolist()
    (a, up, b), (left, top, right), (c, below, d) = around
    # These are the peak's curvatures down, across and mixed. The least is their matrix's smaller eigenvalue.
    tall, wide, skew = 2 * top - up - below, 2 * top - left - right, (b + c - a - d) / 4
    least_curvature = (tall + wide) / 2 - math.hypot((tall - wide) / 2, skew)
    # The picture's edge gives even a straight front this much of a peak.
    least_curvature -= 2 * top / max(min(len(pattern), pattern.shape[1] - _PADDING) - 2 * _SURROUNDS[1], 1)
    if least_curvature <= 0:
        return not_found
    fraction = np.clip([(below - up) / (2 * tall), (right - left) / (2 * wide)], -1, 1)
    precision = (
        min(samples, CONFIG.max_match_samples)
        * top
        * least_curvature
        / (1 + CONFIG.min_unexplained_share - best)
        / 4
    )
    if precision < 1 / CONFIG.max_match_variance_cells2:
        return not_found
    return PanelMatch(2 * (centre + steps[[row, column]] + fraction), 1 / precision, top)


class PlaneRegistration:
    """Registers each bin of one plane against the earlier bins. `is_bmode` says that the bins are of a B-mode
    panel, whose pattern the contrast does not change."""

    def __init__(self, is_bmode: bool) -> None:
        self._is_bmode = is_bmode
        self._templates: Floats | None = None
        """Running means of the patterns: one for B-mode, or a recent and a long-term one for contrast."""
        self._counts = self._last = np.empty((0, 0), np.float32)
        """How often each of the templates' pixels has been learned, and the pattern that was learned last."""
        self._learned = 0
        self._in_bolus = False
        self._tissue_offset, self._usual_offset, self._variance = np.zeros(2), np.zeros(2), 0.0
        """The newest offset less what the pose explains, its running mean, and its variance. Unlike
        `BinAlignment.drift`, it includes respiration."""
        self._smoothed, self._slide = np.zeros((2, 2)), np.zeros(2)
        """That offset smoothed once and twice, and the slide that is reported as `BinAlignment.drift`."""
        self._correlations: deque[float] = deque(
            maxlen=CONFIG.lasting_template_bins if is_bmode else CONFIG.recent_template_bins
        )
        self._changes: deque[float] = deque(maxlen=CONFIG.recent_template_bins)
        self._lost: Literal["plane", "zoom"] | None = None

    @property
    def has_pattern(self) -> bool:
        """Whether the bins resemble each other enough for a loss of the plane to be noticed."""
        return (
            len(self._correlations) >= 3
            and statistics.median(self._correlations) >= CONFIG.min_pattern_correlation
        )

    def start_bolus(self) -> None:
        """Freeze a B-mode's template, so that a slow departure shows. From now on a contrast pattern can be
        lost too; before the bolus, the first bubbles could have replaced it."""
        self._in_bolus = True

    def align(self, cells: Floats, pose_offset: Floats) -> BinAlignment:
        """Locate the next bin, whose float32 (rows, columns) cells are NaN outside the fan. `pose_offset` is
        the offset that the probe's motion explains."""
        pattern = pattern_of(cells)
        if self._templates is None:
            self._templates = np.zeros((1 if self._is_bmode else 2, *pattern.shape), np.float32)
            self._counts, self._last = np.zeros_like(pattern), pattern
        # Cells that have only just joined the fan are not in the templates yet. Adding 0 × the last pattern
        # copies its NaNs, which masks them.
        whole, pattern = pattern, pattern + f32(0) * self._last
        prior = min(self._variance + CONFIG.step_variance_cells2, 9 * CONFIG.step_variance_cells2)
        found = match(pattern, self._templates, pose_offset + self._tissue_offset, prior)
        change = _mean_square(shifted(pattern, *found.offset / 2) - self._templates[0]) + 1
        departure = self._departure(pattern, found, change)
        if self._lost:
            self._variance = prior
            return BinAlignment(
                pose_offset + self._tissue_offset, math.inf, self._slide, departure=1.0, lost=self._lost
            )
        # Without a pattern, the best guess returns to the middle of the respiratory motion.
        guess = (
            self._tissue_offset
            if math.isfinite(found.variance)
            else (self._tissue_offset + self._usual_offset) / 2
        )
        kalman_gain = prior / (prior + found.variance)
        self._tissue_offset = guess + kalman_gain * (found.offset - pose_offset - guess)
        self._variance = min((1 - kalman_gain) * prior, CONFIG.step_variance_cells2)
        self._changes.append(change)
        self._learn(whole, pose_offset + self._tissue_offset, found.correlation)
        recent, oldest = self._templates[0].ravel(), self._templates[-1].ravel()
        lasting = bool(2 * recent @ oldest > CONFIG.lasting_concordance * (recent @ recent + oldest @ oldest))
        lasting &= found.variance < CONFIG.lasting_variance_cells2
        self._smoothed[0] += (self._tissue_offset - self._smoothed[0]) / CONFIG.drift_smoothing_bins
        step = (self._smoothed[0] - self._smoothed[1]) / CONFIG.drift_smoothing_bins
        self._smoothed[1] += step
        self._slide = self._slide + lasting * step
        return BinAlignment(
            pose_offset + self._tissue_offset, found.variance, self._slide, lasting, departure
        )

    def _departure(self, pattern: Floats, found: PanelMatch, change: float) -> float:
        """Return the bin's departure from the plane, and update whether the plane is lost.

        `change` is the mean square difference from the template. Below, `kept` is the share of the usual
        correlation that this bin keeps, and `least` is the share under which the plane may be lost.
        """
        if not (self.has_pattern and (self._is_bmode or self._in_bolus)):
            return 0.0
        usual = statistics.median(self._correlations)
        least = CONFIG.bmode_lost_ratio if self._is_bmode and self._in_bolus else CONFIG.contrast_lost_ratio
        kept = found.correlation / usual
        growth = change / max(self._changes)
        by_chance = 1 + math.sqrt(
            CONFIG.chance_chi2 * 2 * CONFIG.pixels_per_sample / max(_known(pattern)[2], 1)
        )
        if kept >= CONFIG.zoom_suspect_ratio or (kept >= least and self._lost == "plane"):
            self._lost = "zoom" if self._lost == "zoom" and self._is_zoomed(pattern, found) else None
        elif (
            self._lost is None
            and self._correlations[-1] >= CONFIG.zoom_suspect_ratio * usual
            and self._is_zoomed(pattern, found)
        ):
            self._lost = "zoom"
        elif kept < least and (growth > max(CONFIG.sudden_change_ratio, by_chance) or self._is_bmode):
            self._lost = self._lost or "plane"
        return max((1 - kept) / (1 - least), 0.0) if self._is_bmode else 0.0

    def _is_zoomed(self, pattern: Floats, found: PanelMatch) -> bool:
        assert self._templates is not None
        restored = CONFIG.bmode_lost_ratio * statistics.median(self._correlations)
        return _is_zoomed(pattern, self._templates[0], found.offset, restored)

    def _learn(self, pattern: Floats, offset: Floats, correlation: float) -> None:
        assert self._templates is not None
        self._learned += 1
        self._usual_offset += (self._tissue_offset - self._usual_offset) / min(
            self._learned, CONFIG.lasting_template_bins
        )
        if self._is_bmode and self._in_bolus:
            return
        self._correlations.append(correlation)
        memories = np.array(
            (CONFIG.lasting_template_bins // 3,)
            if self._is_bmode
            else (CONFIG.recent_template_bins, CONFIG.lasting_template_bins)
        )
        _blend(self._templates, self._counts, shifted(pattern, *offset / 2), memories)
        self._last = pattern


def in_plane(departures: Floats) -> Bools:
    """Return which bins to use, given their (T,) departures: NaN for a bin without frames, and 1 for a lost
    one.

    A plane is left gradually, so the bins that lead to a loss, or back from one, already show other tissue.

    >>> in_plane(np.array([0, 0.5, 0, 0.5, 1])).tolist()
    [True, True, True, False, False]
    """
    seen = np.flatnonzero(np.isfinite(departures))
    leaving = departures[seen] > CONFIG.leaving_departure
    runs = np.cumsum(~leaving)
    used = np.zeros(len(departures), bool)
    used[seen] = ~(leaving & np.isin(runs, runs[departures[seen] >= 1]))
    return used


def refined_path(
    times_s: Floats, patterns: Floats | None, pose_offset: Floats, alignments: Sequence[BinAlignment]
) -> Floats:
    """Return the (T, 2) offsets of a whole cine, given its (T, rows, columns) patterns and live alignments.

    `pose_offset` is (T, 2). A B-mode panel gains nothing from being matched again, so its `patterns` are
    None.
    """
    offsets, variances = (
        np.array([each.offset for each in alignments]),
        np.array([each.variance for each in alignments]),
    )
    lags_s = abs(times_s[:, None] - times_s)
    # A bin's speckle may last into the next, and would then pull the two together.
    neighbours = np.exp(-0.5 * np.minimum((lags_s / CONFIG.template_s) ** 2, 60)) * (lags_s > 0.3)
    neighbours = (neighbours / neighbours.sum(axis=1, keepdims=True).clip(1e-6)).astype(np.float32)
    respiration, drift = _smoothed_path(lags_s, times_s, offsets - pose_offset, variances)
    lasting = np.array([each.lasting for each in alignments])
    drift = np.cumsum(np.diff(drift, axis=0, prepend=drift[:1]) * lasting[:, None], axis=0)
    if np.ptp(drift, axis=0).max() < CONFIG.min_drift_cells:
        drift = 0 * drift
    if patterns is None:
        return pose_offset + drift + respiration
    aligned = np.empty_like(patterns)
    for _ in range(_ROUNDS):
        path = pose_offset + drift + respiration
        _align(patterns, path, aligned)
        templates = (neighbours @ aligned.reshape(len(aligned), -1)).reshape(
            len(aligned), 1, *aligned.shape[1:]
        )
        found = [
            match(*each, 2 * CONFIG.step_variance_cells2)
            for each in zip(patterns, templates, path, strict=True)
        ]
        measured = np.array([each.offset for each in found]) - pose_offset - drift
        before = respiration
        respiration = _smoothed_path(lags_s, times_s, measured, np.array([each.variance for each in found]))[
            0
        ]
        if not respiration.any() or np.std(respiration - before) < CONFIG.min_respiration_cells / 2:
            break
    refined: Floats = pose_offset + drift + respiration
    return refined


def has_zoom(patterns: Floats, path: Floats) -> bool:
    """Return whether the scale changed among (T, rows, columns) patterns that lie at these (T, 2) offsets.

    One bin is too noisy to show a small zoom. Here the means of the bins on either side of the most abrupt
    change are compared. A spreading front of contrast also looks like a zoom, but it does so before or after
    that moment as well.
    """
    if len(patterns) < 4 * CONFIG.zoom_bins:
        return False
    aligned = np.empty_like(patterns)
    _align(patterns, path, aligned)
    # The change across the middle of four stretches, less the share that their trend explains.
    step = np.repeat(np.array([1, -3, 3, -1], np.float32), CONFIG.zoom_bins)
    rows = aligned.reshape(len(aligned), -1)
    sizes = [np.linalg.norm(step @ rows[at : at + len(step)]) for at in range(len(rows) - len(step) + 1)]
    first = int(np.argmax(sizes))
    means = aligned[first : first + len(step)].reshape(4, CONFIG.zoom_bins, *aligned.shape[1:]).mean(axis=1)
    means[means == 0] = np.nan

    def zoomed_after(stretch: int) -> bool:
        return _is_zoomed(
            means[stretch + 1], _known(means[stretch])[0], np.zeros(2), CONFIG.min_pattern_correlation
        )

    return zoomed_after(1) and not zoomed_after(0) and not zoomed_after(2)


def _is_zoomed(pattern: Floats, template: Floats, offset: Floats, least_correlation: float) -> bool:
    """Return whether some magnification restores the match. A zoom may keep any point still, so the search is
    wide."""
    middle = ((len(pattern) - 1) / 2, (pattern.shape[1] - _PADDING - 1) / 2)
    best, unzoomed = (
        max(
            match(_magnified(pattern, 1 / zoom, *middle), template[None], offset, 36).correlation
            for zoom in zooms
        )
        for zooms in (_ZOOMS, _NO_ZOOMS)
    )
    chi2 = _known(pattern)[2] / CONFIG.pixels_per_sample * math.log((1 - unzoomed**2) / (1 - best**2))
    return best > max(CONFIG.zoom_correlation_ratio * unzoomed, least_correlation) and chi2 > CONFIG.zoom_chi2


def _align(patterns: Floats, path: Floats, aligned: Floats) -> None:
    """Fill `aligned` with the patterns shifted back, and with 0 where they are unknown."""
    for pattern, offset, into in zip(patterns, path, aligned, strict=True):
        into[:] = _known(shifted(pattern, *offset / 2))[0]


def _smoothed_path(
    lags_s: Floats, times_s: Floats, offsets: Floats, variances: Floats
) -> tuple[Floats, Floats]:
    """Split noisy (T, 2) offsets into respiration and drift, by Gaussian-process regression."""
    seen = np.flatnonzero(np.isfinite(variances))
    if len(seen) < CONFIG.recent_template_bins:
        return 0 * offsets, 0 * offsets
    noise, measured = (
        variances[seen] + CONFIG.min_respiration_cells**2,
        offsets[seen] - np.median(offsets[seen], axis=0),
    )
    slow = np.exp(-0.5 * np.minimum((lags_s[:, seen] / CONFIG.drift_s) ** 2, 60))
    weights = 1 / noise
    quick = measured - slow[seen] @ (measured * weights[:, None]) / (slow[seen] @ weights)[:, None]
    # The respiratory period is the peak of the periodogram of the quick motion.
    waves = np.exp(2j * np.pi * times_s[seen] / _BREATHS_S[:, None]) * weights
    breath_s = _BREATHS_S[(abs(waves @ quick) ** 2).sum(axis=1).argmax()]
    power = weights @ ((quick**2).sum(axis=1) - variances[seen]) / weights.sum()
    # From here on, `respiration` and `drift` are covariances between every bin and the bins that were seen.
    rhythm = np.exp(-0.5 * np.minimum((lags_s[:, seen] / CONFIG.breath_memory_s) ** 2, 60))
    rhythm *= np.cos(2 * np.pi * lags_s[:, seen] / breath_s)
    jerks = CONFIG.jerk_share**2 * np.exp(-0.5 * np.minimum((lags_s[:, seen] / CONFIG.jerk_s) ** 2, 60))
    respiration, drift = (
        power * (power > CONFIG.min_respiration_cells**2) * (rhythm + jerks),
        CONFIG.drift_sd_cells**2 * slow,
    )
    coefficients = np.linalg.solve(respiration[seen] + drift[seen] + np.diag(noise), measured)
    # A drift does not come back once the pattern has gone: it stays where it was last seen.
    held = [np.interp(times_s, times_s[seen], each) for each in (drift[seen] @ coefficients).T]
    return respiration @ coefficients, np.column_stack(held)


def _mean_square(pattern: Floats) -> float:
    _, power, count = _known(pattern)
    return power / max(count, 1)


@kernel
def _known(pattern: Floats) -> tuple[Floats, float, int]:
    """Return the pattern with 0 for NaN, its sum of squares, and how many of its pixels were not NaN."""
    known = np.empty_like(pattern)
    old, new = pattern.ravel(), known.ravel()
    power = count = f32(0)
    for i in range(len(old)):
        new[i] = old[i] if old[i] == old[i] else f32(0)
        power += new[i] * new[i]
        count += f32(old[i] == old[i])
    return known, float(power), int(count)


@kernel
def _products(pattern: Floats, templates: Floats, down: int, across: int, radius: int) -> Floats:
    """Return the (templates, shifts) sums of products, for every shift within `radius` of (down, across)."""
    side = 2 * radius + 1
    sums = np.zeros((len(templates), side * side))
    for which in range(len(templates)):
        for shift in range(side * side):
            lag = (down + shift // side - radius) * pattern.shape[1] + across + shift % side - radius
            a, b, total = templates[which].ravel()[max(-lag, 0) :], pattern.ravel()[max(lag, 0) :], f32(0)
            for k in range(pattern.size - abs(lag)):
                total += a[k] * b[k]
            sums[which, shift] = total
    return sums


@kernel
def _magnified(pattern: Floats, zoom: float, middle_row: float, middle_column: float) -> Floats:
    larger = np.full_like(pattern, np.nan)
    for row in range(pattern.shape[0]):
        top, lower = divmod(middle_row + (row - middle_row) / zoom, 1)
        for column in range(pattern.shape[1] - _PADDING if 0 <= top < pattern.shape[0] - 1 else 0):
            left, later = divmod(middle_column + (column - middle_column) / zoom, 1)
            if 0 <= left < pattern.shape[1] - 1:
                j, i = int(top), int(left)
                above = pattern[j, i] + later * (pattern[j, i + 1] - pattern[j, i])
                below = pattern[j + 1, i] + later * (pattern[j + 1, i + 1] - pattern[j + 1, i])
                larger[row, column] = above + lower * (below - above)
    return larger


@kernel
def _blend(templates: Floats, counts: Floats, newest: Floats, memories: Ints) -> None:
    """Add a pattern to running means that each have a memory of so many bins."""
    seen, new = counts.ravel(), newest.ravel()
    for i in range(len(new)):
        seen[i] += f32(new[i] == new[i])
    for which in range(len(templates)):
        old, memory = templates[which].ravel(), f32(memories[which])
        for i in range(len(new)):
            step = (new[i] - old[i]) / (seen[i] if seen[i] < memory else memory)
            old[i] += step if new[i] == new[i] else f32(0)
