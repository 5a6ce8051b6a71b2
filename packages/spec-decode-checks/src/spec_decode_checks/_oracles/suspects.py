"""The places that a rare spike of noise may explain, and what tells a fault from one."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._model.scores import Scores, at, gaps
from .gaps import LogprobComparison
from .mismatches import Mismatch
from .request_result import RequestResult

_FEWEST_VIEWS = 2
# A place that is ill-conditioned shows that in the reference too.
_TIMES_ITS_OWN_SPREAD = 2
# Visits to one context, by which a single spike there is seen not to repeat.
_ENOUGH_VISITS = 3


class Suspect(NamedTuple):
    number: int  # of its result
    result: RequestResult
    position: int
    comparison: LogprobComparison | None = None  # None: only its token is off
    context: int | None = None

    @property
    def gap(self) -> float:
        return float(self.comparison.gaps[self.position]) if self.comparison else np.inf


def suspect_in(
    number: int, result: RequestResult, mismatches: Sequence[Mismatch], tolerance: float
) -> Suspect:
    for comparison in (result.comparison, result.prompt_comparison):
        if comparison is not None and len(beyond := np.flatnonzero(comparison.beyond(tolerance))):
            row = int(beyond[0])
            return Suspect(number, result, row, comparison, int(comparison.contexts[row]))
    return Suspect(number, result, mismatches[0].position or 0)


def likeliest_faults(suspects: Sequence[Suspect], count: int) -> list[Suspect]:
    """One of each context in turn, and first those that had several spikes."""
    spikes, taken = Counter(suspect.context for suspect in suspects), Counter[int | None]()
    ranked = []
    for suspect in sorted(suspects, key=lambda s: s.result.response.request.temperature > 0):
        taken[suspect.context] += 1
        ranked.append((taken[suspect.context] // 3, -spikes[suspect.context], suspect))
    return [suspect for *_, suspect in sorted(ranked, key=lambda each: each[:2])[:count]]


def may_repeat(suspects: Sequence[Suspect], comparisons: Sequence[LogprobComparison]) -> bool:
    """By the run alone, which comes to some contexts many times."""
    visits = Counter(int(context) for each in comparisons for context in each.contexts)
    spikes: Mapping[int | None, int] = Counter(suspect.context for suspect in suspects)
    return any(c is None or n > 1 or visits[c] < _ENOUGH_VISITS for c, n in spikes.items())


def row_of(scores: Scores, position: int) -> Scores:
    """Without its emitted token, in which the two sides may differ."""
    row = at(scores, slice(position, position + 1))
    return Scores(row.ids, row.values, np.zeros(1, np.float32), row.ranks)


def always_differ(
    candidate: Sequence[Scores], reference: Sequence[Scores], tolerance: float
) -> bool:
    """One place, as each side gave it in several batches."""
    if min(len(candidate), len(reference)) < _FEWEST_VIEWS:
        return False
    spread = max(gaps(*pair)[0] for pair in itertools.combinations(reference, 2))
    least = min(gaps(*pair)[0] for pair in itertools.product(candidate, reference))
    return bool(spread <= tolerance < least and least > _TIMES_ITS_OWN_SPREAD * spread)
