"""When the contrast comes and goes in a plane, from the levels of its blocks of about 4 mm.

Times are (T,) in seconds and levels (T, blocks) in dB, with no bin missing. A mark plays no part in any of
this, so that an early, late or missing one gives the same maps.
"""

from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Bools, Floats
from sonograde.models.dce.parameters import (
    AFTER_PEAK_S,
    ARRIVAL_DB,
    BIN_S,
    CORRELATION_S,
    MIN_RISE_DB,
    RECIRCULATION_DB,
    SHORTEST_FALL_S,
)

_LEAST_SHARE, _SUSTAINED_S = 0.01, 1.05
"""A wash-in is this share of the blocks, risen for this long. Spans are not whole bins, so that rounding
cannot decide which bins they hold."""
_STEP_SHARE, _STEP_S = 0.85, 0.55
"""A rise that comes so abruptly is a change of gain or of overlay."""
_SHORTEST_BASELINE_S, _GATHERED_DB = 0.8, 2.0
"""The bins before the contrast must last this long, and as long as it then takes to rise this much more."""
_REST_S, _REST_DB, _MOST_UNREST_DB = 4, 0.5, 3.0
"""At rest, the plane's mean keeps within `_REST_DB` over so many seconds, and its blocks within the last."""
_BASELINE_S = 5
_ARRIVAL_GAP_S = 3.5
"""If the arrival fell in a longer gap, no time can be counted from it."""
_WASHED_OUT_DB = 1.0
"""A plane that has not fallen this far from its peak has shown no bolus yet."""
_SECOND_PASS_S = 30.0
"""After the plane's peak. By then a second pass has shown enough of itself to be fitted."""
_PLACED_S = 20.0


@dataclass(frozen=True)
class WashIn:
    arrival_s: float
    """When the first tissue to enhance stood 1 dB above its baseline."""
    has_baseline: bool
    """False if the contrast was already arriving in the first bins."""


@dataclass(frozen=True, eq=False)
class Timing:
    baseline_s: tuple[float, float]
    arrival_s: float
    peak_s: float
    after_peak_s: float
    """How long after its peak a provisional fit ends at the latest."""
    closes_s: float
    """By then nearly every pixel's windows have closed. Infinite until the plane has begun to wash out."""

    def in_baseline(self, times_s: Floats) -> Bools:
        return (self.baseline_s[0] <= times_s) & (times_s <= self.baseline_s[1])

    def placing(self, times_s: Floats) -> Bools:
        """Maps lie where the tissue lay on average in these bins, which span several breaths."""
        return (min(self.arrival_s, times_s[-1]) <= times_s) & (times_s <= self.arrival_s + _PLACED_S)


def find_wash_in(times_s: Floats, blocks_db: Floats, least_db: float) -> WashIn | None:
    """A rise of `least_db` that is under way in the last bins."""
    recent = times_s >= times_s[-1] - _SUSTAINED_S
    if recent[0]:
        return None
    first = max(1, len(times_s) // 4)
    rises = blocks_db - blocks_db[:first].mean(axis=0)
    risen = rises[recent].min(axis=0) > least_db
    # A moving probe brightens some blocks and darkens others.
    if (
        risen.sum() < max(1, round(_LEAST_SHARE * len(risen)))
        or (rises[-1] < -least_db).sum() > risen.sum() / 2
    ):
        return None
    level = rises[:, risen].mean(axis=1)
    abrupt = (level[2:] - level[:-2])[times_s[2:] - times_s[:-2] < _STEP_S]
    if abrupt.max(initial=0) > _STEP_SHARE * (level[-1] - level[0]):
        return None
    arrival_s = _last_passing(times_s, level, ARRIVAL_DB)
    # A rise gathers pace from its foot. One that does not was under way in the first bin.
    gathering_s = _last_passing(times_s, level, ARRIVAL_DB + _GATHERED_DB) - arrival_s
    return WashIn(arrival_s, arrival_s - times_s[0] >= max(_SHORTEST_BASELINE_S, gathering_s))


def find_timing(times_s: Floats, blocks_db: Floats) -> Timing:
    """The baseline is the plane's last rest before its main rise. Whatever came before that rest, such as a
    turn of the gain or of the probe, was no part of the bolus."""
    starts = np.unique(np.floor(times_s - times_s[0] + BIN_S / 2), return_index=True)[1]
    counts = np.diff(starts, append=len(times_s))
    seconds, levels = (
        np.add.reduceat(times_s, starts) / counts,
        np.add.reduceat(blocks_db, starts) / counts[:, None],
    )
    rises = levels - np.minimum.accumulate(levels)
    tops = rises.max(axis=0)
    enhancing = tops >= min(max(MIN_RISE_DB, tops.max() / 4), tops.max())
    levels, rises, tops = levels[:, enhancing], rises[:, enhancing], tops[enhancing]
    mean, peak = levels.mean(axis=1), int(rises.mean(axis=1).argmax())
    half_way_s = _last_passing(
        seconds[: peak + 1], mean[: peak + 1], (mean[: peak + 1].min() + mean[peak]) / 2
    )
    if rest := _last_rest(levels[seconds <= half_way_s]):
        baseline_s = float(times_s[starts[rest[0]]]), float(times_s[starts[rest[1]] - 1])
    else:
        rise = blocks_db[:, enhancing].mean(axis=1) - mean[0]
        first_s = _last_passing(times_s[times_s <= seconds[peak]], rise[times_s <= seconds[peak]], ARRIVAL_DB)
        baseline_s = float(times_s[0]), max(float(times_s[0] + first_s) / 2, float(times_s[0]))
    since, chosen = times_s >= baseline_s[0], blocks_db[:, enhancing].mean(axis=1)
    arrival_s = plane_arrival(
        times_s[since], chosen[since] - chosen[since & (times_s <= baseline_s[1])].mean()
    )[0]
    own_peaks_s, own_rises_s = seconds[rises.argmax(axis=0)], seconds[(rises >= tops / 2).argmax(axis=0)]
    own_ends_s = np.sort(np.maximum(own_peaks_s + AFTER_PEAK_S, own_rises_s + CORRELATION_S))
    closes_s = max(seconds[peak] + _SECOND_PASS_S, own_ends_s[int(0.95 * len(own_ends_s))] + 3)
    washing_out = mean[peak] - mean[peak:].min() >= _WASHED_OUT_DB
    after_peak_s = min(_trough_s(seconds[peak:] - seconds[peak], mean[peak:]), AFTER_PEAK_S)
    return Timing(
        baseline_s, arrival_s, float(seconds[peak]), after_peak_s, float(closes_s) if washing_out else np.inf
    )


def plane_arrival(times_s: Floats, mean_db: Floats) -> tuple[float, bool]:
    """When the plane's mean curve last passed ARRIVAL_DB on the way to its peak, and if that was seen."""
    rising = slice(int(mean_db.argmax()) + 1)
    arrival_s = _last_passing(times_s[rising], mean_db[rising], ARRIVAL_DB)
    after = int(np.searchsorted(times_s, arrival_s))
    return arrival_s, bool(0 < after < len(times_s) and times_s[after] - times_s[after - 1] <= _ARRIVAL_GAP_S)


def _trough_s(since_peak_s: Floats, mean_db: Floats) -> float:
    """When a wash-out reached a trough from which it rose for two seconds running. Infinite if it did not."""
    lowest_db = np.minimum.accumulate(mean_db)
    risen = (mean_db > lowest_db + RECIRCULATION_DB) & (lowest_db < mean_db[0] - _WASHED_OUT_DB)
    risen &= since_peak_s > SHORTEST_FALL_S
    lasting = np.flatnonzero(risen[:-1] & risen[1:])
    if not len(lasting):
        return np.inf
    # A trough is flat, so noise would decide its lowest point. It counts from where its floor begins.
    reached = np.argmax(mean_db <= lowest_db[lasting[0]] + RECIRCULATION_DB)
    return max(float(since_peak_s[reached]), SHORTEST_FALL_S)


def _last_passing(times_s: Floats, levels: Floats, level: float) -> float:
    """When a curve last rose through a level: its first time if never below it, and its last if still so."""
    below = np.flatnonzero(levels < level)
    pair = slice(below[-1], below[-1] + 2) if len(below) else slice(1)
    return float(np.interp(level, levels[pair], times_s[pair]))


def _last_rest(levels: Floats) -> tuple[int, int] | None:
    """The first second of the baseline and the one after its last, among (seconds, blocks) levels."""
    if len(levels) < _REST_S:
        return None
    windows = np.lib.stride_tricks.sliding_window_view(levels, _REST_S, axis=0)
    unrest = np.sort(np.ptp(windows, axis=2), axis=1)[:, int(0.97 * levels.shape[1])]
    # Speckle and breathing stir the blocks, so their calm is judged against the calmest seconds.
    calm = unrest < np.clip(1.3 * unrest.min(), 2 * _REST_DB, _MOST_UNREST_DB)
    resting = np.flatnonzero(calm & (np.ptp(windows.mean(axis=1), axis=1) < _REST_DB))
    if not len(resting):
        return None
    # The first bubbles may already be in the rest's last second.
    first, end, mean = int(resting[-1]), int(resting[-1]) + _REST_S - 1, levels.mean(axis=1)
    while first > max(end - _BASELINE_S, 0) and abs(mean[first - 1] - mean[end - 1]) < _REST_DB:
        first -= 1
    return first, end
