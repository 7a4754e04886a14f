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

from sonograde.models.arrays import Bools, Floats
from sonograde.models.dce.config import CONFIG
from sonograde.models.dce.grid import shifted
from sonograde.models.kernels.compilation import kernel

_SURROUNDS = (2, 4)
"""Half the sides of the squares whose mean is subtracted from the picture. The wider is used if it fits."""
_PADDING = 12
"""A pattern ends in this many empty columns, so that its rows can be shifted as one long line."""
_MIN_UNEXPLAINED_SHARE = CONFIG.min_unexplained_share
"""Kernels can read a module's constants, and not the fields of the config."""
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


def pattern_of(cells: Floats) -> Floats:
    """Band-pass float32 (rows, columns) cells, as a 2 × 2 mean less a wide mean.

    The result is (rows // 2, columns // 2 + padding), in grey levels. It is NaN near the fan's edge, where a
    gradient would be taken for detail.
    """
    rows, width = cells.shape[0] // 2, cells.shape[1] // 2 + _PADDING
    small = np.full((rows + 2 * (_SURROUNDS[-1] + 1), width), np.nan, np.float32)
    pattern = np.full((rows, width), np.nan, np.float32)
    _band_pass(cells, _SURROUNDS, width, small.ravel(), pattern.ravel())
    return pattern


@kernel
def _band_pass(cells: Floats, reaches: tuple[int, int], width: int, small: Floats, pattern: Floats) -> None:
    """`small` gets the 2 × 2 means. It is the pattern's one long line, with a margin of NaN at each end."""
    margin, one = (len(small) - len(pattern)) // 2, u64(1)
    for row in range(cells.shape[0] // 2):
        upper, start = u64(2 * row), u64(margin + row * width)
        for i in range(u64(cells.shape[1] // 2)):
            total = cells[upper, i + i] + cells[upper, i + i + one]
            small[start + i] = (total + cells[upper + one, i + i] + cells[upper + one, i + i + one]) / f32(4)
    for reach in reaches:
        tall, wide = np.zeros(len(pattern) + 2 * reach, np.float32), np.zeros(len(pattern), np.float32)
        for step in range(-reach, reach + 1):
            for i in range(u64(len(tall))):
                tall[i] += small[u64(margin + step * width - reach) + i]
        for step in range(2 * reach + 1):
            for i in range(u64(len(wide))):
                wide[i] += tall[u64(step) + i]
        for i in range(u64(len(wide))):
            detail = small[u64(margin) + i] - wide[i] / f32((2 * reach + 1) * (2 * reach + 1))
            pattern[i] = detail if detail == detail else pattern[i]


def match(pattern: Floats, templates: Floats, expected: Floats, variance: float) -> PanelMatch:
    """Find (1 or 2, rows, columns) templates in a (rows, columns) pattern.

    `expected` is the prior mean of the offset in cells, and `variance` its prior variance in cells². The best
    whole shift is refined by a parabola, whose curvature gives the variance of the result.
    """
    if templates.shape[1:] != pattern.shape or len(templates) not in (1, 2):
        raise ValueError(f"A pattern of {pattern.shape} cannot be matched with {templates.shape}.")
    known, power, count = _known(pattern)
    faint, samples = CONFIG.min_pattern_levels**2 * max(count, 1), count / CONFIG.pixels_per_sample
    credited_samples = float(min(samples, CONFIG.max_match_samples))
    down, across = (expected / 2).tolist()
    radius = math.ceil(math.sqrt(variance)) + 1
    first_row, first_column, side = round(down) - radius, round(across) - radius, 2 * radius + 1
    lines, products = templates.reshape(len(templates), -1), np.empty((len(templates), side, side))
    _correlate(known.ravel(), lines, pattern.shape[1], first_row, first_column, products)
    explained, prior = np.empty((side, side)), (down - first_row, across - first_column, variance / 4)
    row, column = _likeliest_shift(
        products, lines @ lines.T, power, faint, credited_samples, prior, explained
    )
    best = float(explained[row, column])
    not_found = PanelMatch(expected, math.inf, math.sqrt(best))
    if not (0 < row < side - 1 and 0 < column < side - 1) or samples * best < CONFIG.chance_chi2:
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
    precision = credited_samples * top * least_curvature / (1 + CONFIG.min_unexplained_share - best) / 4
    if precision < 1 / CONFIG.max_match_variance_cells2:
        return not_found
    down = first_row + row + min(max((below - up) / (2 * tall), -1), 1)
    across = first_column + column + min(max((right - left) / (2 * wide), -1), 1)
    return PanelMatch(np.array([2.0 * down, 2.0 * across]), 1 / precision, top)


@kernel
def _correlate(pattern: Floats, templates: Floats, width: int, down: int, across: int, sums: Floats) -> None:
    """Fill the (templates, side, side) sums of products, for the shifts from (down, across) on."""
    for which in range(len(templates)):
        for row in range(sums.shape[1]):
            for column in range(sums.shape[2]):
                lag = (down + row) * width + across + column
                behind, ahead, total = u64(max(-lag, 0)), u64(max(lag, 0)), f32(0)
                for i in range(u64(max(len(pattern) - abs(lag), 0))):
                    total += templates[which, behind + i] * pattern[ahead + i]
                sums[which, row, column] = total


@kernel
def _likeliest_shift(
    products: Floats,
    gram: Floats,
    power: float,
    faint: float,
    samples: float,
    prior: tuple[float, float, float],
    explained: Floats,
) -> tuple[int, int]:
    """Fill in the share of the pattern's power that ridge regression on the templates explains, by shift.

    `gram` holds the templates' products with each other, and `faint` is the ridge. `prior` is the shift's
    mean row and column, and its variance. Returns the row and column with the greatest posterior.
    """
    two = len(products) == 2
    aa, ab, bb = gram[0, 0] + faint, gram[0, -1] * two, gram[-1, -1] + faint
    highest, likeliest = -np.inf, (0, 0)
    for row in range(explained.shape[0]):
        for column in range(explained.shape[1]):
            a, b = products[0, row, column], products[-1, row, column] * two
            share = (bb * a * a - 2 * ab * a * b + aa * b * b) / (aa * bb - ab * ab) / (power + faint)
            # Two templates can extrapolate a pattern that fades or inverts, but one must still resemble it.
            share = min(max(share, 0.0), 1 - _MIN_UNEXPLAINED_SHARE / 10) if a > 0 or b > 0 else 0.0
            explained[row, column] = share
            down, across = row - prior[0], column - prior[1]
            log_likelihood = -samples / 2 * math.log(1 + _MIN_UNEXPLAINED_SHARE - share)
            log_posterior = log_likelihood - (down * down + across * across) / (2 * prior[2])
            if log_posterior > highest:
                highest, likeliest = log_posterior, (row, column)
    return likeliest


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
        change = _mean_square(shifted(pattern, found.offset / 2) - self._templates[0]) + 1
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
        recent, lasting = CONFIG.recent_template_bins, CONFIG.lasting_template_bins
        memories = np.array([lasting // 3] if self._is_bmode else [recent, lasting], np.float32)
        lines = self._templates.reshape(len(memories), -1)
        _blend(lines, self._counts.ravel(), shifted(pattern, offset / 2).ravel(), memories)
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
    respiration, drift = _smoothed_path(lags_s, times_s, offsets - pose_offset, variances)
    lasting = np.array([each.lasting for each in alignments])
    drift = np.cumsum(np.diff(drift, axis=0, prepend=drift[:1]) * lasting[:, None], axis=0)
    if np.ptp(drift, axis=0).max() < CONFIG.min_drift_cells:
        drift = 0 * drift
    if patterns is None:
        return pose_offset + drift + respiration
    # A bin's speckle may last into the next, and would then pull the two together.
    neighbours = _bell(lags_s, CONFIG.template_s) * (lags_s > 0.3)
    neighbours = (neighbours / neighbours.sum(axis=1, keepdims=True).clip(1e-6)).astype(np.float32)
    for _ in range(_ROUNDS):
        path = pose_offset + drift + respiration
        templates = np.tensordot(neighbours, _aligned(patterns, path), 1)[:, None]
        found = [
            match(*each, 2 * CONFIG.step_variance_cells2)
            for each in zip(patterns, templates, path, strict=True)
        ]
        measured = np.array([each.offset for each in found]) - pose_offset - drift
        before, variances = respiration, np.array([each.variance for each in found])
        respiration, _ = _smoothed_path(lags_s, times_s, measured, variances)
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
    aligned = _aligned(patterns, path)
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
    best, unzoomed = (
        max(match(_magnified(pattern, 1 / zoom), template[None], offset, 36).correlation for zoom in zooms)
        for zooms in (_ZOOMS, _NO_ZOOMS)
    )
    chi2 = _known(pattern)[2] / CONFIG.pixels_per_sample * math.log((1 - unzoomed**2) / (1 - best**2))
    return best > max(CONFIG.zoom_correlation_ratio * unzoomed, least_correlation) and chi2 > CONFIG.zoom_chi2


def _magnified(pattern: Floats, zoom: float) -> Floats:
    """Return a pattern magnified about the middle of its picture, with NaN where that has nothing to show."""

    def along_rows(values: Floats, count: int) -> Floats:
        middle, rows = (count - 1) / 2, np.arange(len(values))
        above, lower = np.divmod(middle + (rows - middle) / zoom, 1)
        lower[(above < 0) | (above >= len(values) - 1) | (rows >= count)] = np.nan
        first, second = (values.take(above.astype(int) + step, axis=0, mode="clip") for step in (0, 1))
        between: Floats = first + lower[:, None].astype(np.float32) * (second - first)
        return between

    return along_rows(along_rows(pattern.T, pattern.shape[1] - _PADDING).T, len(pattern))


def _aligned(patterns: Floats, path: Floats) -> Floats:
    """Return (T, rows, columns) patterns shifted back by their (T, 2) offsets, with 0 where unknown."""
    aligned = shifted(patterns, path / 2)
    _zero_unknown(aligned.ravel())
    return aligned


def _bell(lags_s: Floats, width_s: float) -> Floats:
    """Return a Gaussian of height 1. It has a floor, since denormal numbers are slow."""
    bell: Floats = np.exp(-0.5 * np.minimum((lags_s / width_s) ** 2, 60))
    return bell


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
    lags_s = lags_s[:, seen]
    slow = _bell(lags_s, CONFIG.drift_s)
    weights = 1 / noise
    quick = measured - slow[seen] @ (measured * weights[:, None]) / (slow[seen] @ weights)[:, None]
    # The respiratory period is the peak of the periodogram of the quick motion.
    waves = np.exp(2j * np.pi * times_s[seen] / _BREATHS_S[:, None]) * weights
    breath_s = _BREATHS_S[(abs(waves @ quick) ** 2).sum(axis=1).argmax()]
    power = weights @ ((quick**2).sum(axis=1) - variances[seen]) / weights.sum()
    # From here on, `respiration` and `drift` are covariances between every bin and the bins that were seen.
    rhythm = _bell(lags_s, CONFIG.breath_memory_s) * np.cos(2 * np.pi * lags_s / breath_s)
    jerks = CONFIG.jerk_share**2 * _bell(lags_s, CONFIG.jerk_s)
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


def _known(pattern: Floats) -> tuple[Floats, float, int]:
    """Return the pattern with 0 for NaN, its sum of squares, and how many of its pixels were not NaN."""
    known = pattern.copy()
    return known, *_zero_unknown(known.ravel())


@kernel
def _zero_unknown(pixels: Floats) -> tuple[float, int]:
    power = count = f32(0)
    for i in range(len(pixels)):
        level = pixels[i]
        pixels[i] = known = level if level == level else f32(0)
        power += known * known
        count += f32(level == level)
    return float(power), int(count)


@kernel
def _blend(templates: Floats, counts: Floats, newest: Floats, memories: Floats) -> None:
    """Add a pattern to running means that each have a memory of so many bins."""
    for i in range(len(newest)):
        counts[i] += f32(newest[i] == newest[i])
    for which in range(len(templates)):
        memory = memories[which]
        for i in range(len(newest)):
            step = (newest[i] - templates[which, i]) / (counts[i] if counts[i] < memory else memory)
            templates[which, i] += step if newest[i] == newest[i] else f32(0)
