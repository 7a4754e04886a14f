"""Where the tissue lies in each bin of a cine, and how well that is known.

There is one estimator, `match`. It regresses a bin's pattern on templates at every shift, and returns the
best shift with its variance. A faint pattern, or a front of contrast, gives a large variance and so moves
nothing. `PlaneRegistration` applies it to bins as they come, against the earlier ones. Once a bolus has
passed, `settled_path` applies it again against the bins on both sides, and carries the breathing across the
stretches that had no pattern. `has_zoom` then looks for a change of scale that single bins did not show.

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
from sonograde.models.dce.grid import shifted
from sonograde.models.kernels.compilation import kernel

_SURROUNDS = (2, 4)
"""Half the sides of the squares whose mean is taken from the picture. The wider serves wherever it fits."""
_PADDING = 12
"""Empty columns after a pattern's last, so that its rows can be shifted as one long line."""
_FAINT = 0.3
"""Grey levels. A pattern this weak is rounding, and resembles nothing."""
_PIXELS_PER_SAMPLE = 3.0
"""Neighbouring pixels of a pattern share their speckle."""
_CHANCE = 20.0
"""The χ² that the best of all shifts seldom passes on pure speckle."""
_MOST_SAMPLES, _LEAST_UNEXPLAINED = 100.0, 0.03
"""However large and quiet the picture, tissue also deforms and fills. These two bound the precision."""
_MOST_VARIANCE = 1.0
"""Cells². A vaguer match may be a front of contrast, and many of them would add up to a drift."""
_STEP_VARIANCE = 4.0
"""Cells². Deep breathing moves the tissue by about 1 mm from one bin to the next."""
_RECENT_BINS, _LASTING_BINS = 5, 60
"""The templates' memories. The first follows the contrast, and the second keeps the first from creeping."""
_CALM_BINS = 8
"""Two running means of this length in a row leave a quarter of a breath's swing."""
_LASTING, _SHARP_VARIANCE = 0.8, 0.25
"""A pattern is the tissue's own if its two templates are this concordant, and it is located this surely."""
_RECOGNISABLE = 0.35
"""A plane whose bins correlate less than this has too little pattern to be missed."""
_PANEL_LOST, _CONTRAST_LOST = 0.7, 0.6
"""The plane is lost when its correlation falls to this share of the usual."""
_LEAVING = 0.2
"""The departure from which a plane that was then lost counts as left."""
_SUDDEN = 1.25
"""A contrast pattern also fades by itself. It was replaced only if its change grew this much at once."""
_SUSPECT = 0.9
"""A correlation that falls to this share of the usual is tested for a zoom."""
_ZOOMS = (0.5, 0.6, 0.7, 0.77, 0.84, 0.92, 1.09, 1.19, 1.3, 1.42, 1.65, 2.0)
_NO_ZOOMS = (0.975, 1.0, 1.025)
"""Resampling smooths a pattern's noise and so raises its correlation, which these show without a zoom."""
_ZOOM_GAIN, _ZOOM_CHANCE = 1.15, 30.0
"""A zoom must raise the correlation by this factor, and by more χ² than the best of so many trials would."""
_ZOOM_BINS = 8
"""So many bins are averaged to look for a small zoom. Over more, the contrast itself changes too much."""
_BREATHS_S = np.geomspace(2, 8, 80)
_BREATH_MEMORY_S, _JERK_S, _JERK_SHARE, _DRIFT_S, _DRIFT_CELLS = 7.0, 0.5, 0.3, 4.0, 4.0
"""The prior on a path: a rhythm that keeps its phase so long, quick departures from it, and a drift."""
_LEAST_SWING, _LEAST_DRIFT = 0.25, 2.0
"""Cells. A smaller swing changes no curve, and a smaller drift may be the contrast's own travel."""
_TEMPLATE_S = 1.5
"""σ of the weights with which a bin's neighbours make its template."""
_ROUNDS = 8


@dataclass(frozen=True, eq=False)
class PanelMatch:
    offset: Floats
    variance: float
    """In cells², along the direction that is least sure. Infinite where the pattern was not found."""
    correlation: float


@dataclass(frozen=True, eq=False)
class Sighting:
    """What one bin shows of a plane."""

    offset: Floats
    variance: float
    drift: Floats
    """How far the tissue has slid on the picture, breathing aside, while its pattern was `lasting`."""
    lasting: bool = False
    """The pattern has been there for many seconds, so a drift of it is the tissue's and not a front's."""
    departure: float = 0.0
    """From 0, in the plane, to 1, where it is lost."""
    lost: Literal["plane", "zoom"] | None = None


@kernel
def pattern_of(cells: Floats) -> Floats:
    """A 2 × 2 mean less a wide one. NaN near the fan's edge, where a gradient would pass for detail."""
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
    """Find (1 or 2, rows, columns) templates in a pattern, near an offset that has this prior variance."""
    if templates.shape[1:] != pattern.shape:
        raise ValueError(f"A pattern of {pattern.shape} cannot be matched with {templates.shape[1:]}.")
    known, power, count = _known(pattern)
    faint = _FAINT**2 * max(count, 1)
    centre, radius = np.rint(expected / 2), math.ceil(math.sqrt(variance)) + 1
    products = _products(known, templates, int(centre[0]), int(centre[1]), radius)
    flat = templates.reshape(len(templates), -1)
    slopes = np.linalg.solve(flat @ flat.T + faint * np.eye(len(flat)), products)
    # Two templates can extrapolate a pattern that fades or inverts, but their sum must still resemble it.
    explained = (slopes * products).sum(axis=0) / (power + faint) * (products.max(axis=0) > 0)
    explained = explained.clip(0, 1 - _LEAST_UNEXPLAINED / 10).reshape(2 * radius + 1, -1)
    samples = count / _PIXELS_PER_SAMPLE
    evidence = -min(samples, _MOST_SAMPLES) / 2 * np.log(1 + _LEAST_UNEXPLAINED - explained)
    steps = np.arange(-radius, radius + 1)
    down, across = ((2 * (middle + steps) - each) ** 2 for middle, each in zip(centre, expected, strict=True))
    row, column = divmod(int((evidence - (down[:, None] + across) / (2 * variance)).argmax()), len(steps))
    best = float(explained[row, column])
    unsure = PanelMatch(expected, math.inf, math.sqrt(best))
    if radius in (abs(steps[row]), abs(steps[column])) or samples * best < _CHANCE:
        return unsure
    around = np.sqrt(explained[row - 1 : row + 2, column - 1 : column + 2]).tolist()
    (a, up, b), (left, top, right), (c, below, d) = around
    tall, wide, skew = 2 * top - up - below, 2 * top - left - right, (b + c - a - d) / 4
    bluntest = (tall + wide) / 2 - math.hypot((tall - wide) / 2, skew)
    # The picture's edge gives even a straight front this much of a peak.
    bluntest -= 2 * top / max(min(len(pattern), pattern.shape[1] - _PADDING) - 2 * _SURROUNDS[1], 1)
    if bluntest <= 0:
        return unsure
    fraction = np.clip([(below - up) / (2 * tall), (right - left) / (2 * wide)], -1, 1)
    precision = min(samples, _MOST_SAMPLES) * top * bluntest / (1 + _LEAST_UNEXPLAINED - best) / 4
    if precision < 1 / _MOST_VARIANCE:
        return unsure
    return PanelMatch(2 * (centre + steps[[row, column]] + fraction), 1 / precision, top)


class PlaneRegistration:
    """Follows one plane from bin to bin. A `steady` pattern is a B-mode's, which contrast does not change."""

    def __init__(self, steady: bool) -> None:
        self._steady = steady
        self._templates: Floats | None = None
        self._counts = self._last = np.empty((0, 0), np.float32)
        """How often each of the templates' pixels has been learned, and the pattern that was learned last."""
        self._learned = 0
        self._held = False
        self._drift, self._usual_drift, self._variance = np.zeros(2), np.zeros(2), 0.0
        """The offset less what the pose explains: the newest, the middle of its swing, and its variance."""
        self._calm, self._slide = np.zeros((2, 2)), np.zeros(2)
        """That offset smoothed once and twice, and `Sighting.drift`."""
        self._correlations: deque[float] = deque(maxlen=_LASTING_BINS if steady else _RECENT_BINS)
        self._changes: deque[float] = deque(maxlen=_RECENT_BINS)
        self._lost: Literal["plane", "zoom"] | None = None

    @property
    def has_pattern(self) -> bool:
        return len(self._correlations) >= 3 and statistics.median(self._correlations) >= _RECOGNISABLE

    def hold(self) -> None:
        """A bolus has begun. A B-mode is now compared with how it looks at present, so that a slow slide
        shows. A contrast pattern can now be lost: until now, the first bubbles could have replaced it."""
        self._held = True

    def follow(self, cells: Floats, by_pose: Floats) -> Sighting:
        """`cells` is NaN outside the fan, and `by_pose` is the offset that the probe's movement explains."""
        pattern = pattern_of(cells)
        if self._templates is None:
            self._templates = np.zeros((1 if self._steady else 2, *pattern.shape), np.float32)
            self._counts, self._last = np.zeros_like(pattern), pattern
        # Cells that have only just joined the fan are not in the templates yet.
        whole, pattern = pattern, pattern + f32(0) * self._last
        prior = min(self._variance + _STEP_VARIANCE, 9 * _STEP_VARIANCE)
        found = match(pattern, self._templates, by_pose + self._drift, prior)
        change = _mean_square(shifted(pattern, *found.offset / 2) - self._templates[0]) + 1
        departure = self._departure(pattern, found, change)
        if self._lost:
            self._variance = prior
            return Sighting(by_pose + self._drift, math.inf, self._slide, departure=1.0, lost=self._lost)
        # Without a pattern, the best guess returns to the middle of the swing.
        guess = self._drift if math.isfinite(found.variance) else (self._drift + self._usual_drift) / 2
        share = prior / (prior + found.variance)
        self._drift = guess + share * (found.offset - by_pose - guess)
        self._variance = min((1 - share) * prior, _STEP_VARIANCE)
        self._changes.append(change)
        self._learn(whole, by_pose + self._drift, found.correlation)
        recent, oldest = self._templates[0].ravel(), self._templates[-1].ravel()
        lasting = bool(2 * recent @ oldest > _LASTING * (recent @ recent + oldest @ oldest))
        lasting &= found.variance < _SHARP_VARIANCE
        self._calm[0] += (self._drift - self._calm[0]) / _CALM_BINS
        step = (self._calm[0] - self._calm[1]) / _CALM_BINS
        self._calm[1] += step
        self._slide = self._slide + lasting * step
        return Sighting(by_pose + self._drift, found.variance, self._slide, lasting, departure)

    def _departure(self, pattern: Floats, found: PanelMatch, change: float) -> float:
        """Also decides whether the plane is lost."""
        if not (self.has_pattern and (self._steady or self._held)):
            return 0.0
        usual = statistics.median(self._correlations)
        least = _PANEL_LOST if self._steady and self._held else _CONTRAST_LOST
        kept = found.correlation / usual
        growth = change / max(self._changes)
        by_chance = 1 + math.sqrt(_CHANCE * 2 * _PIXELS_PER_SAMPLE / max(_known(pattern)[2], 1))
        if kept >= _SUSPECT or (kept >= least and self._lost == "plane"):
            self._lost = "zoom" if self._lost == "zoom" and self._is_zoomed(pattern, found) else None
        elif (
            self._lost is None
            and self._correlations[-1] >= _SUSPECT * usual
            and self._is_zoomed(pattern, found)
        ):
            self._lost = "zoom"
        elif kept < least and (growth > max(_SUDDEN, by_chance) or self._steady):
            self._lost = self._lost or "plane"
        return max((1 - kept) / (1 - least), 0.0) if self._steady else 0.0

    def _is_zoomed(self, pattern: Floats, found: PanelMatch) -> bool:
        assert self._templates is not None
        restored = _PANEL_LOST * statistics.median(self._correlations)
        return _is_zoomed(pattern, self._templates[0], found.offset, restored)

    def _learn(self, pattern: Floats, offset: Floats, correlation: float) -> None:
        assert self._templates is not None
        self._learned += 1
        self._usual_drift += (self._drift - self._usual_drift) / min(self._learned, _LASTING_BINS)
        if self._steady and self._held:
            return
        self._correlations.append(correlation)
        memories = np.array((_LASTING_BINS // 3,) if self._steady else (_RECENT_BINS, _LASTING_BINS))
        _blend(self._templates, self._counts, shifted(pattern, *offset / 2), memories)
        self._last = pattern


def in_plane(departures: Floats) -> Bools:
    """Which bins to use, given each one's departure: NaN for a bin without frames, and 1 for a lost one.

    A plane is left gradually, so the bins that lead to a loss, or back from one, already show other tissue.
    """
    seen = np.flatnonzero(np.isfinite(departures))
    leaving = departures[seen] > _LEAVING
    runs = np.cumsum(~leaving)
    used = np.zeros(len(departures), bool)
    used[seen] = ~(leaving & np.isin(runs, runs[departures[seen] >= 1]))
    return used


def settled_path(
    times_s: Floats, patterns: Floats | None, by_pose: Floats, sightings: Sequence[Sighting]
) -> Floats:
    """(T, 2) offsets for a whole cine's (T, rows, columns) patterns, from what the tracker saw of each.

    A B-mode leaves nothing to gain from a second look, and needs no `patterns`.
    """
    offsets, variances = (
        np.array([each.offset for each in sightings]),
        np.array([each.variance for each in sightings]),
    )
    lags_s = abs(times_s[:, None] - times_s)
    # A bin's speckle may last into the next, and would then pull the two together.
    neighbours = np.exp(-0.5 * np.minimum((lags_s / _TEMPLATE_S) ** 2, 60)) * (lags_s > 0.3)
    neighbours = (neighbours / neighbours.sum(axis=1, keepdims=True).clip(1e-6)).astype(np.float32)
    swing, drift = _smoothed_path(lags_s, times_s, offsets - by_pose, variances)
    lasting = np.array([each.lasting for each in sightings])
    drift = np.cumsum(np.diff(drift, axis=0, prepend=drift[:1]) * lasting[:, None], axis=0)
    if np.ptp(drift, axis=0).max() < _LEAST_DRIFT:
        drift = 0 * drift
    if patterns is None:
        return by_pose + drift + swing
    aligned = np.empty_like(patterns)
    for _ in range(_ROUNDS):
        path = by_pose + drift + swing
        _align(patterns, path, aligned)
        templates = (neighbours @ aligned.reshape(len(aligned), -1)).reshape(
            len(aligned), 1, *aligned.shape[1:]
        )
        found = [match(*each, 2 * _STEP_VARIANCE) for each in zip(patterns, templates, path, strict=True)]
        measured = np.array([each.offset for each in found]) - by_pose - drift
        before = swing
        swing = _smoothed_path(lags_s, times_s, measured, np.array([each.variance for each in found]))[0]
        if not swing.any() or np.std(swing - before) < _LEAST_SWING / 2:
            break
    settled: Floats = by_pose + drift + swing
    return settled


def has_zoom(patterns: Floats, path: Floats) -> bool:
    """Whether the scale changed among (T, rows, columns) patterns that lie at these (T, 2) offsets.

    One bin is too noisy to show a small zoom to the tracker. Here the means of the bins on either side of the
    most abrupt change are compared. A spreading front of contrast also looks like a zoom, but it does so
    before or after that moment as well.
    """
    if len(patterns) < 4 * _ZOOM_BINS:
        return False
    aligned = np.empty_like(patterns)
    _align(patterns, path, aligned)
    # The change across the middle of four stretches, less the share that their trend explains.
    step = np.repeat(np.array([1, -3, 3, -1], np.float32), _ZOOM_BINS)
    rows = aligned.reshape(len(aligned), -1)
    sizes = [np.linalg.norm(step @ rows[at : at + len(step)]) for at in range(len(rows) - len(step) + 1)]
    first = int(np.argmax(sizes))
    means = aligned[first : first + len(step)].reshape(4, _ZOOM_BINS, *aligned.shape[1:]).mean(axis=1)
    means[means == 0] = np.nan

    def zoomed_after(stretch: int) -> bool:
        return _is_zoomed(means[stretch + 1], _known(means[stretch])[0], np.zeros(2), _RECOGNISABLE)

    return zoomed_after(1) and not zoomed_after(0) and not zoomed_after(2)


def _is_zoomed(pattern: Floats, template: Floats, offset: Floats, least_correlation: float) -> bool:
    """A zoom may keep any point still, so the search around the picture's middle is wide."""
    middle = ((len(pattern) - 1) / 2, (pattern.shape[1] - _PADDING - 1) / 2)
    best, unzoomed = (
        max(
            match(_magnified(pattern, 1 / zoom, *middle), template[None], offset, 36).correlation
            for zoom in zooms
        )
        for zooms in (_ZOOMS, _NO_ZOOMS)
    )
    chi2 = _known(pattern)[2] / _PIXELS_PER_SAMPLE * math.log((1 - unzoomed**2) / (1 - best**2))
    return best > max(_ZOOM_GAIN * unzoomed, least_correlation) and chi2 > _ZOOM_CHANCE


def _align(patterns: Floats, path: Floats, aligned: Floats) -> None:
    """Fill `aligned` with the patterns shifted back, and with 0 where they are unknown."""
    for pattern, offset, into in zip(patterns, path, aligned, strict=True):
        into[:] = _known(shifted(pattern, *offset / 2))[0]


def _smoothed_path(
    lags_s: Floats, times_s: Floats, offsets: Floats, variances: Floats
) -> tuple[Floats, Floats]:
    """The breathing and the drift behind noisy (T, 2) offsets, by Gaussian-process regression."""
    seen = np.flatnonzero(np.isfinite(variances))
    if len(seen) < _RECENT_BINS:
        return 0 * offsets, 0 * offsets
    noise, measured = variances[seen] + _LEAST_SWING**2, offsets[seen] - np.median(offsets[seen], axis=0)
    slow = np.exp(-0.5 * np.minimum((lags_s[:, seen] / _DRIFT_S) ** 2, 60))
    weights = 1 / noise
    quick = measured - slow[seen] @ (measured * weights[:, None]) / (slow[seen] @ weights)[:, None]
    waves = np.exp(2j * np.pi * times_s[seen] / _BREATHS_S[:, None]) * weights
    breath_s = _BREATHS_S[(abs(waves @ quick) ** 2).sum(axis=1).argmax()]
    power = weights @ ((quick**2).sum(axis=1) - variances[seen]) / weights.sum()
    rhythm = np.exp(-0.5 * np.minimum((lags_s[:, seen] / _BREATH_MEMORY_S) ** 2, 60))
    rhythm *= np.cos(2 * np.pi * lags_s[:, seen] / breath_s)
    jerks = _JERK_SHARE**2 * np.exp(-0.5 * np.minimum((lags_s[:, seen] / _JERK_S) ** 2, 60))
    swing, drift = power * (power > _LEAST_SWING**2) * (rhythm + jerks), _DRIFT_CELLS**2 * slow
    amounts = np.linalg.solve(swing[seen] + drift[seen] + np.diag(noise), measured)
    # A drift does not come back once the pattern has gone: it stays where it was last seen.
    held = [np.interp(times_s, times_s[seen], each) for each in (drift[seen] @ amounts).T]
    return swing @ amounts, np.column_stack(held)


def _mean_square(pattern: Floats) -> float:
    _, power, count = _known(pattern)
    return power / max(count, 1)


@kernel
def _known(pattern: Floats) -> tuple[Floats, float, int]:
    """The pattern with 0 for NaN, its sum of squares, and how many pixels were not NaN."""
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
    """(templates, shifts): sums of products, for every shift within `radius` of (down, across)."""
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
