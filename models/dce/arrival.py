"""Finds when the contrast arrives, peaks and washes out in a plane, from the levels of its 4 mm blocks.

Times are (T,) in seconds and levels are (T, blocks) in dB, with no bin missing. The operator's injection mark
plays no part, so that an early, late or missing mark gives the same maps. The rules are our own.
"""

from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Bools, Floats
from sonograde.models.dce.config import CONFIG


@dataclass(frozen=True)
class WashIn:
    """A rise of contrast that has just been detected."""

    arrival_s: float
    """When the first tissue to enhance stood 1 dB above its baseline."""
    has_baseline: bool
    """False if the contrast was already arriving in the first bins."""


@dataclass(frozen=True, eq=False)
class BolusTiming:
    """The course of a bolus in a plane. Times are on the bins' clock."""

    baseline_s: tuple[float, float]
    """The times of the baseline's first and last bins."""
    arrival_s: float
    peak_s: float
    after_peak_s: float
    """How long after its peak a provisional fit ends at the latest."""
    closes_s: float
    """When nearly every cell's fit and similarity windows will have closed. It is infinite until the plane
    has begun to wash out."""

    def in_baseline(self, times_s: Floats) -> Bools:
        """Return which of these (T,) times lie in the baseline."""
        return (self.baseline_s[0] <= times_s) & (times_s <= self.baseline_s[1])

    def placing(self, times_s: Floats) -> Bools:
        """Return which of these (T,) times fix the maps' position, which is the tissue's mean over them."""
        return (min(self.arrival_s, times_s[-1]) <= times_s) & (
            times_s <= self.arrival_s + CONFIG.placement_s
        )


def find_wash_in(times_s: Floats, blocks_db: Floats, least_db: float) -> WashIn | None:
    """Return the wash-in of at least `least_db` that is under way in the last bins, or None."""
    recent = times_s >= times_s[-1] - CONFIG.wash_in_s
    if recent[0]:
        return None
    early_bins = max(1, len(times_s) // 4)
    rises = blocks_db - blocks_db[:early_bins].mean(axis=0)
    risen = rises[recent].min(axis=0) > least_db
    # A moving probe brightens some blocks and darkens others.
    if (
        risen.sum() < max(1, round(CONFIG.wash_in_block_share * len(risen)))
        or (rises[-1] < -least_db).sum() > risen.sum() / 2
    ):
        return None
    level = rises[:, risen].mean(axis=1)
    abrupt = (level[2:] - level[:-2])[times_s[2:] - times_s[:-2] < CONFIG.step_s]
    if abrupt.max(initial=0) > CONFIG.step_share * (level[-1] - level[0]):
        return None
    arrival_s = _last_passing(times_s, level, CONFIG.arrival_db)
    # A wash-in accelerates from its start. A rise that does not was already under way in the first bin.
    further_rise_s = _last_passing(times_s, level, CONFIG.arrival_db + CONFIG.baseline_check_db) - arrival_s
    return WashIn(arrival_s, arrival_s - times_s[0] >= max(CONFIG.min_baseline_s, further_rise_s))


def find_timing(times_s: Floats, blocks_db: Floats) -> BolusTiming:
    """Find the baseline, the arrival and the peak of the bolus in these bins.

    The baseline is the plane's last rest before its main rise. Whatever came before that rest, such as a
    change of the gain or a move of the probe, was no part of the bolus.
    """
    # The bins are first averaged by the second. `starts` is each second's first bin.
    starts = np.unique(np.floor(times_s - times_s[0] + CONFIG.bin_s / 2), return_index=True)[1]
    counts = np.diff(starts, append=len(times_s))
    seconds = np.add.reduceat(times_s, starts) / counts
    levels = np.add.reduceat(blocks_db, starts) / counts[:, None]
    rises = levels - np.minimum.accumulate(levels)
    tops = rises.max(axis=0)
    enhancing = tops >= min(max(CONFIG.min_rise_db, tops.max() / 4), tops.max())
    levels, rises, tops = levels[:, enhancing], rises[:, enhancing], tops[enhancing]
    mean, peak = levels.mean(axis=1), int(rises.mean(axis=1).argmax())
    half_way_s = _last_passing(
        seconds[: peak + 1], mean[: peak + 1], (mean[: peak + 1].min() + mean[peak]) / 2
    )
    mean_db = blocks_db[:, enhancing].mean(axis=1)
    if rest := _last_rest(levels[seconds <= half_way_s]):
        baseline_s = float(times_s[starts[rest[0]]]), float(times_s[starts[rest[1]] - 1])
    else:
        rising = times_s <= seconds[peak]
        first_s = _last_passing(times_s[rising], mean_db[rising] - mean[0], CONFIG.arrival_db)
        baseline_s = float(times_s[0]), max(float(times_s[0] + first_s) / 2, float(times_s[0]))
    since = times_s >= baseline_s[0]
    rise_db = mean_db[since] - mean_db[since & (times_s <= baseline_s[1])].mean()
    arrival_s, _ = plane_arrival(times_s[since], rise_db)
    block_peaks_s, block_rises_s = seconds[rises.argmax(axis=0)], seconds[(rises >= tops / 2).argmax(axis=0)]
    block_ends_s = np.sort(
        np.maximum(block_peaks_s + CONFIG.after_peak_s, block_rises_s + CONFIG.correlation_s)
    )
    closes_s = max(seconds[peak] + CONFIG.second_pass_wait_s, block_ends_s[int(0.95 * len(block_ends_s))] + 3)
    washing_out = mean[peak] - mean[peak:].min() >= CONFIG.wash_out_db
    after_peak_s = min(_trough_s(seconds[peak:] - seconds[peak], mean[peak:]), CONFIG.after_peak_s)
    return BolusTiming(
        baseline_s, arrival_s, float(seconds[peak]), after_peak_s, float(closes_s) if washing_out else np.inf
    )


def plane_arrival(times_s: Floats, mean_db: Floats) -> tuple[float, bool]:
    """Return when a (T,) mean curve last passed `CONFIG.arrival_db` before its peak, and whether bins on both
    sides of that moment were seen."""
    rising = slice(int(mean_db.argmax()) + 1)
    arrival_s = _last_passing(times_s[rising], mean_db[rising], CONFIG.arrival_db)
    after = int(np.searchsorted(times_s, arrival_s))
    return arrival_s, bool(
        0 < after < len(times_s) and times_s[after] - times_s[after - 1] <= CONFIG.max_arrival_gap_s
    )


def _trough_s(since_peak_s: Floats, mean_db: Floats) -> float:
    """Return when a wash-out reached a trough from which it rose for two seconds running, or infinity."""
    lowest_db = np.minimum.accumulate(mean_db)
    risen = (mean_db > lowest_db + CONFIG.recirculation_db) & (lowest_db < mean_db[0] - CONFIG.wash_out_db)
    risen &= since_peak_s > CONFIG.shortest_fall_s
    lasting = np.flatnonzero(risen[:-1] & risen[1:])
    if not len(lasting):
        return np.inf
    # A trough is flat, so noise would decide its lowest point. It counts from where its floor begins.
    reached = np.argmax(mean_db <= lowest_db[lasting[0]] + CONFIG.recirculation_db)
    return max(float(since_peak_s[reached]), CONFIG.shortest_fall_s)


def _last_passing(times_s: Floats, levels: Floats, level: float) -> float:
    """Return when a curve last rose through a level. That is its first time if it was never below the level,
    and its last if it still is."""
    below = np.flatnonzero(levels < level)
    pair = slice(below[-1], below[-1] + 2) if len(below) else slice(1)
    return float(np.interp(level, levels[pair], times_s[pair]))


def _last_rest(levels: Floats) -> tuple[int, int] | None:
    """Return the first second of the baseline and the one after its last, among (seconds, blocks) levels."""
    if len(levels) < CONFIG.rest_s:
        return None
    windows = np.lib.stride_tricks.sliding_window_view(levels, CONFIG.rest_s, axis=0)
    range_db = np.sort(np.ptp(windows, axis=2), axis=1)[:, int(0.97 * levels.shape[1])]
    # Speckle and respiration move the blocks, so their range is compared with its smallest value.
    constant = range_db < np.clip(1.3 * range_db.min(), 2 * CONFIG.rest_db, CONFIG.max_rest_block_db)
    resting = np.flatnonzero(constant & (np.ptp(windows.mean(axis=1), axis=1) < CONFIG.rest_db))
    if not len(resting):
        return None
    # The first bubbles may already be in the rest's last second.
    first, end, mean = int(resting[-1]), int(resting[-1]) + CONFIG.rest_s - 1, levels.mean(axis=1)
    while first > max(end - CONFIG.baseline_s, 0) and abs(mean[first - 1] - mean[end - 1]) < CONFIG.rest_db:
        first -= 1
    return first, end
