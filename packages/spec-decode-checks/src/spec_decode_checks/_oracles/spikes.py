"""Whether gaps beyond the tolerance are more frequent than the reference's own.

If both sides have spikes at one rate, each falls into the candidate's sample with that sample's
share of all positions. That makes an exact binomial test.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .._model.scores import Array
from .gaps import LogprobComparison
from .noise import Noise

# Each check is tested, and all together.
_GUILTY, _SUSPECT = 4e-6, 1e-3
# Verification may flip a router somewhat more often than decoding does.
_LEAST_RATIO = 3
_AFTERMATH = 4


@dataclass(frozen=True)
class Spikes:
    count: int
    positions: int
    reference_count: int
    reference_positions: int

    @property
    def are_faults(self) -> bool:
        return self._chance() < _GUILTY

    @property
    def are_suspect(self) -> bool:
        return self._chance() < _SUSPECT

    @property
    def are_usual(self) -> bool:
        """The reference has enough of its own to say so."""
        return self.reference_count >= _LEAST_RATIO and self._chance() == 1

    def __str__(self) -> str:
        return (
            f"{self.count} of {self.positions:,} positions are beyond the tolerance, against "
            f"{self.reference_count} of {self.reference_positions:,} in the reference"
        )

    def _chance(self) -> float:
        reference, candidate = self.reference_count, self.count
        if candidate * self.reference_positions <= _LEAST_RATIO * reference * self.positions:
            return 1.0
        share = self.positions / (self.positions + self.reference_positions)
        return binomial_tail(candidate, reference + candidate, share)


def binomial_tail(hits: int, tries: int, chance: float) -> float:
    """Of this many hits or more."""
    log_hit, log_miss = math.log(chance), math.log1p(-chance)
    return sum(
        math.exp(math.log(math.comb(tries, n)) + n * log_hit + (tries - n) * log_miss)
        for n in range(hits, tries + 1)
    )


def count_spikes(
    comparisons: Sequence[LogprobComparison], noise: Noise, unseen: int = 0, unseen_among: int = 0
) -> Spikes:
    """`unseen` are those that would explain tokens which came without logprobs."""
    return Spikes(
        _distinct(comparisons, noise.tolerance) + unseen,
        sum(len(comparison.gaps) for comparison in comparisons) + unseen_among,
        # At half the height: where the tail is smooth, the candidate's may be twice as wide.
        _distinct(noise.comparisons, noise.tolerance / 2),
        sum(len(comparison.gaps) for comparison in noise.comparisons),
    )


def _distinct(comparisons: Sequence[LogprobComparison], tolerance: float) -> int:
    found = [c.contexts[_peaks(c, tolerance)] for c in comparisons if c.beyond(tolerance).any()]
    return len(np.unique(np.concatenate(found))) if found else 0


def _peaks(comparison: LogprobComparison, tolerance: float) -> Array:
    """A flip in an early layer also moves the next few positions, by less. That is one spike."""
    before = sliding_window_view(np.pad(comparison.gaps, (_AFTERMATH, 0)), _AFTERMATH)[:-1]
    peaks: Array = comparison.beyond(tolerance) & (2 * comparison.gaps > before.max(axis=1))
    return peaks
