"""Tells a disturbance from the pulse, which may be just as large.

The pulse repeats and a disturbance does not. So each measure of change is compared with its own largest
value in a stretch that holds a whole heartbeat: the quieter of the hold's first and last. A value over
twice that, and over a floor, is a disturbance. One over a ceiling is so without any history. The whole hold
is judged anew on each frame, so what happened before a beat had been seen is found later.

Row i of every array describes the step to a frame from the one before, and `spans[i]` is how many
of the scanner's periods that took: more than 1 across lost frames. Each kernel returns the row of a
disturbance, or -1.
"""

import math

import numpy as np

from sonograde.models.arrays import Array, Floats
from sonograde.models.kernel import kernel

_LONGEST_BURST_S = 0.4
_PREDICTORS = 8
_RECENT_ROWS = 10
"""A gap this recent spoils a prediction."""
_ECHO, _DROP = 140, 90
"""Of a likeness of 255."""


@kernel
def _limit(values: Floats, stretch: int, floor: float, ceiling: float) -> float:
    if len(values) <= stretch:
        return ceiling
    first = last = 0.0
    for row in range(stretch):
        first, last = max(first, values[row]), max(last, values[len(values) - 1 - row])
    return min(max(2 * min(first, last), floor), ceiling)


@kernel
def _outlier(values: Floats, stretch: int, floor: float, ceiling: float) -> int:
    """The row of the largest value, if that is out of the ordinary."""
    worst, largest = -1, _limit(values, stretch, floor, ceiling)
    for row in range(len(values)):
        if values[row] > largest:
            worst, largest = row, values[row]
    return worst


@kernel
def find_step(
    steps: Floats, spans: Floats, beat: int, period_s: float, floor: float, speed: float, ceiling: float
) -> int:
    """A sudden change, or a short burst of change, in any column of `steps` (rows, tracks).

    `speed` is the change in a second that is always allowed, on top of `floor`.
    """
    rows = len(steps)
    stretch = max(beat, rows // 2 - 1)
    rates, values = np.empty(rows), np.empty(rows)
    latest = -1
    for track in range(steps.shape[1]):
        for row in range(rows):
            rates[row] = steps[row, track] / spans[row]
        # Against both neighbours the smooth pulse all but cancels, and a jump stands out whole.
        values[0] = values[rows - 1] = 0.0
        for row in range(1, rows - 1):
            values[row] = abs(rates[row] - (rates[row - 1] + rates[row + 1]) / 2)
        found = _outlier(values, stretch, floor, math.inf)
        if found < 0 and rows > 1:
            # The first and the newest step have only one neighbour.
            for row in range(1, rows):
                values[row] = 2 * abs(rates[row] - rates[row - 1]) / (spans[row] + spans[row - 1])
            limit = _limit(values, stretch, floor, math.inf)
            found = rows - 1 if values[rows - 1] > limit else 0 if values[1] > limit else -1
        burst = 1
        while found < 0 and (burst == 1 or burst * period_s <= _LONGEST_BURST_S):
            moved = taken = 0.0
            for row in range(rows):
                moved, taken = moved + steps[row, track], taken + spans[row]
                if row >= burst:
                    moved, taken = moved - steps[row - burst, track], taken - spans[row - burst]
                values[row] = abs(moved) * min(burst / taken, 1.0)
            allowed = floor + speed * (burst - 1) * period_s
            found = _outlier(values[burst - 1 :], stretch, allowed, ceiling if burst == 1 else math.inf)
            found += burst - 1 if found >= 0 else 0
            burst *= 2
        latest = max(latest, found)
    return latest


@kernel
def find_unforeseen(steps: Floats, spans: Floats, tracks: int, floor: float) -> int:
    """The newest step, if the mean of the last `tracks` columns is not what the pulse before it predicts.

    A lively pulse can hide a jump from `find_step` until the next frame. Linear prediction sees it at once.
    """
    rows, order = len(steps), _PREDICTORS
    rates = np.zeros(rows)
    for row in range(rows):
        if rows < 6 * order or (row >= rows - _RECENT_ROWS and spans[row] != 1):
            return -1
        for track in range(steps.shape[1] - tracks, steps.shape[1]):
            rates[row] += steps[row, track] / (tracks * spans[row])
    equations = np.zeros((order, order + 1))
    for lag in range(order):
        equations[lag, lag] = (0.01 * floor) ** 2
        for other in range(order + 1):
            for row in range(rows - order - 1):
                equations[lag, other] += rates[row + lag] * rates[row + other]
    _solve(equations)
    usual = error = 0.0
    for row in range(rows - order):
        usual, error = max(usual, abs(error)), rates[row + order]
        for lag in range(order):
            error -= equations[lag, order] * rates[row + lag]
    return rows - 1 if abs(error) > max(floor, 3 * usual) else -1


@kernel
def _solve(equations: Floats) -> None:
    """Leave the solution of positive definite equations in their last column. numba's own needs scipy."""
    for pivot in range(len(equations)):
        for column in range(pivot + 1, equations.shape[1]):
            share = equations[pivot, column] / equations[pivot, pivot]
            for row in range(len(equations)):
                equations[row, column] -= share * equations[row, pivot]
            equations[pivot, column] = share


@kernel
def excursion(steps: Floats, beat: int, most_pulse: float) -> float:
    """The widest range that any track has covered, less that of a heartbeat, up to `most_pulse`."""
    rows, widest = len(steps), 0.0
    for track in range(steps.shape[1]):
        ranges = np.zeros(3)
        for which, (start, stop) in enumerate(((0, rows), (0, min(beat, rows)), (max(rows - beat, 0), rows))):
            place = low = high = 0.0
            for row in range(start, stop):
                place += steps[row, track]
                low, high = min(low, place), max(high, place)
            ranges[which] = high - low
        widest = max(widest, ranges[0] - min(ranges[1], ranges[2], most_pulse))
    return widest


@kernel
def trend(steps: Floats, spans: Floats) -> Floats:
    """(tracks,) each track's steady change in one period.

    A least-squares line under a Hann window. Without the window, a pulse that ends the hold in another
    phase than it began would tilt the line, and removing the tilt would put it into the spectrum.
    """
    whole = 0.0
    for row in range(len(spans)):
        whole += spans[row]
    slopes, places = np.zeros(steps.shape[1]), np.zeros(steps.shape[1])
    # A step moves every later frame, so it counts by the later frames' leverage: a parabola, windowed.
    time = leverage = 0.0
    for row in range(len(steps)):
        middle = (time + spans[row] / 2) / whole - 0.5
        angle = 2 * math.pi * middle
        weight = (0.25 - middle**2) / 2 - middle * math.sin(angle) / (2 * math.pi)
        weight -= (1 + math.cos(angle)) / (4 * math.pi**2)
        time, leverage = time + spans[row], leverage + weight * spans[row]
        for track in range(steps.shape[1]):
            places[track] += weight * steps[row, track]
    for track in range(steps.shape[1]):
        slopes[track] = places[track] / leverage
    return slopes


@kernel
def find_decorrelation(coherence: Floats, spans: Floats, beat: int) -> int:
    """A step in which the speckle changed everywhere: the probe slid or tilted."""
    best, losses = 1e-9, np.empty(len(coherence))
    for row in range(len(coherence)):
        best = max(best, coherence[row])
    for row in range(len(coherence)):
        losses[row] = (1 - coherence[row] / best) / spans[row] ** 2
    return _outlier(losses, beat, 0.02, 0.3)


@kernel
def find_local_change(likeness: Array, spans: Floats, beat: int) -> int:
    """A step in which a few blocks of `likeness` (rows, blocks) parted from the rest: a needle."""
    rows, blocks = likeness.shape
    if rows <= beat:
        return -1
    # Each block answers to its own worst in an undisturbed heartbeat. One that holds only noise has none.
    early, late = np.full(blocks, 255, np.uint8), np.full(blocks, 255, np.uint8)
    for row in range(beat):
        first, last = likeness[row], likeness[rows - 1 - row]
        for block in range(blocks):
            early[block], late[block] = min(early[block], first[block]), min(late[block], last[block])
    least, changed = np.empty(blocks, np.uint8), np.empty(rows)
    for block in range(blocks):
        worst = max(early[block], late[block])
        least[block] = worst - _DROP if worst > _ECHO else 0
    for row in range(rows):
        count, alike = np.int32(0), likeness[row]
        if spans[row] == 1:  # across a gap, the pulse alone parts soft tissue from stiff
            for block in range(blocks):
                count = np.int32(count + np.int32(alike[block] < least[block]))
        changed[row] = count
    return _outlier(changed, beat, 1.5 + blocks / 2048, math.inf)
