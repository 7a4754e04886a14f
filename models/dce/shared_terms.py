"""What all the pixels of a plane share: a second pass, changes of gain, and bursts of bubbles.

With a pixel's first pass C, its level above the baseline is

    gain(t) + 10 log10(1 + survival(t) (C + C * second_pass)(t))

where * is convolution. Each kind of term is a few numbers, between the bounds `LOW` and `HIGH`.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sonograde.models.arrays import Floats

_SHARE_WITHIN_S = 10.0
"""A second pass's `share` counts this much of its tail, so that it does not depend on the tail's length."""
_ONSET_WIDTH_S = 4.0
"""The second pass sets in over about this long, smoothly, so that its onset can be fitted."""


@dataclass(frozen=True)
class SecondPass:
    """Bubbles that have been round the body: a delayed and broadened copy of the first pass, with a tail."""

    share: float
    """Its size as a share of the first pass, counting the first 10 s of its tail."""
    delay_s: float
    spread_s: float
    """The standard deviation of the delay."""
    log_tail_s: float
    """The logarithm of the time constant with which the returned bubbles go on circulating."""
    onset_s: float = -12.0
    """The time after a pixel's own peak before which nothing returns to it. The second pass's leading edge is
    the part that overlaps the first, so the data must be free to make it steeper than a copy's."""

    # No circulation is quicker than 7 s, and a shorter delay could not be told from the first pass's skew.
    LOW: ClassVar = (0.0, 7.0, 0.4, -1.5, -12.0)
    HIGH: ClassVar = (1.2, 45.0, 7.0, 5.5, 30.0)

    def begun(self, since_peak_s: Floats) -> Floats:
        """Return how far the second pass has set in, from 0 to 1, at these times after a pixel's own peak."""
        share: Floats = 0.5 + 0.5 * np.tanh((since_peak_s - self.onset_s) / _ONSET_WIDTH_S)
        return share

    def weights(self, count: int, step_s: float) -> Floats:
        """Return the (count,) shares of a sample that come back 0, 1, 2 and more steps later."""
        lags_s = step_s * np.arange(count)
        spread_s = max(self.spread_s, step_s / 2)
        delays = np.exp(-0.5 * np.minimum(((lags_s - self.delay_s) / spread_s) ** 2, 100))
        delays *= step_s / (spread_s * np.sqrt(2 * np.pi)) * (lags_s > 0)
        tail = np.exp(-np.minimum(lags_s / np.exp(self.log_tail_s), 50))
        weights: Floats = np.convolve(delays, tail)[:count] / tail[lags_s < _SHARE_WITHIN_S].sum()
        return self.share * weights


@dataclass(frozen=True)
class GainChange:
    """A steady turn of the gain knob, or a step."""

    db: float
    middle_s: float
    duration_s: float

    # A slower change is attributed to the contrast, whose own shape it resembles.
    LOW: ClassVar = (-30.0, -np.inf, 0.1)
    HIGH: ClassVar = (30.0, np.inf, 15.0)

    def level_db(self, times_s: Floats) -> Floats:
        """Return the gain that this change has added by each of these times."""
        level: Floats = self.db * np.clip((times_s - self.middle_s) / self.duration_s + 0.5, 0, 1)
        return level


@dataclass(frozen=True)
class Burst:
    """A flash destroys a share of the bubbles in the plane, and blood brings new ones."""

    share: float
    start_s: float
    refill_s: float

    LOW: ClassVar = (0.0, -np.inf, 0.5)
    HIGH: ClassVar = (0.98, np.inf, 8.0)
    ONSET_S: ClassVar = 0.4
    """Bins are averages, so even an instant's burst is spread over this long."""

    def survival(self, times_s: Floats) -> Floats:
        """Return the share of the bubbles that is present at each of these times."""
        since_s = times_s - self.start_s
        begun = np.clip(since_s / self.ONSET_S + 0.5, 0, 1)
        left: Floats = 1 - self.share * begun * np.exp(-np.maximum(since_s, 0) / self.refill_s)
        return left


Term = SecondPass | GainChange | Burst


@dataclass(frozen=True)
class SharedTerms:
    """Any number of gain changes and bursts, and at most one second pass."""

    terms: tuple[Term, ...] = ()

    @property
    def second_pass(self) -> SecondPass | None:
        """The second pass, if one was found."""
        return next((term for term in self.terms if isinstance(term, SecondPass)), None)

    def gain_db(self, times_s: Floats) -> Floats:
        """Return the (T,) sum of the gain changes."""
        changes = (term.level_db(times_s) for term in self.terms if isinstance(term, GainChange))
        return sum(changes, np.zeros(len(times_s)))

    def survival(self, times_s: Floats) -> Floats:
        """Return the (T,) share of the bubbles that the bursts have left."""
        left = np.ones(len(times_s))
        for term in self.terms:
            if isinstance(term, Burst):
                left = left * term.survival(times_s)
        return left

    def numbers(self) -> Floats:
        """Return the fields of all the terms as one vector."""
        return np.array([number for term in self.terms for number in vars(term).values()])

    def bounds(self) -> tuple[Floats, Floats]:
        """Return the lower and upper bounds of `numbers`."""
        low = np.array([number for term in self.terms for number in term.LOW])
        return low, np.array([number for term in self.terms for number in term.HIGH])

    def with_numbers(self, numbers: Floats) -> "SharedTerms":
        """Return the same kinds of term, with the values that `numbers` lists."""
        values = iter(numbers.tolist())
        return SharedTerms(tuple(type(term)(*(next(values) for _ in term.LOW)) for term in self.terms))


NO_TERMS = SharedTerms()


def convolution_matrix(weights: Floats) -> Floats:
    """Return the (T, T) matrix for which `curves @ matrix` convolves each curve with (T,) causal weights."""
    padded = np.concatenate([np.zeros(len(weights) - 1, weights.dtype), weights])
    return np.ascontiguousarray(np.lib.stride_tricks.sliding_window_view(padded, len(weights))[::-1])
