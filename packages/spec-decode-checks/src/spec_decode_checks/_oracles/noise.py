"""How far the reference is from itself, and the limits that follow."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._model.recording import NoisePair
from .._model.scores import IMPOSSIBLE, Array, best
from .._model.side import COMPARED_LOGPROBS, Identity
from .gaps import LogprobComparison, all_gaps, side_by_side

# The candidate is compared at far more positions than the noise is measured at.
TIMES_THE_LARGEST = 3
# So that a spike in the reference's own sample does not set the tolerance.
_TIMES_THE_95TH_PERCENTILE = 5
# For a reference that is bit-exact with itself: other kernels still round otherwise.
FLOAT32_FLOOR = 2e-4
_GRID_STEPS = 4
# Beyond this a token could be seven times too likely and pass.
LARGEST_USEFUL_TOLERANCE = 2.0
# Noise of this size now and then flips a router between experts, which moves logprobs by nats.
_COARSE_TOLERANCE = 5e-3
_LARGEST_SPIKE = 5.0
_GRID_COLUMNS = 4
_FINEST_FIRST = ("float32", "float16", "bfloat16")


@dataclass(frozen=True)
class Noise:
    by_kind: dict[str, list[LogprobComparison]]
    grid: float
    tolerance: float  # a gap up to this is noise
    ceiling: float  # a gap over this is a fault; between the two it depends on how many there are
    is_given: bool  # by the user, and then the only criterion

    @property
    def comparisons(self) -> list[LogprobComparison]:
        return [comparison for kind in self.by_kind.values() for comparison in kind]

    @property
    def is_known(self) -> bool:
        return self.is_given or bool(self.by_kind)

    @property
    def is_coarse(self) -> bool:
        return self.tolerance > _COARSE_TOLERANCE


def measure(pairs: Sequence[NoisePair], tolerance: float | None = None) -> Noise:
    by_kind: dict[str, list[LogprobComparison]] = {}
    for pair in pairs:
        by_kind.setdefault(pair.kind, []).append(side_by_side(pair.one, pair.other))
    width = min([_GRID_COLUMNS, *(pair.one.ids.shape[1] for pair in pairs)])
    leaders = [best(pair.one, width).values for pair in pairs]
    grid = _logit_grid(np.concatenate(leaders)) if leaders and width > 1 else 0.0
    if tolerance is not None:
        return Noise(by_kind, grid, tolerance, tolerance, is_given=True)
    if not by_kind:
        # Enough to convict on what no engine's noise could do, and to acquit nothing.
        return Noise(by_kind, grid, LARGEST_USEFUL_TOLERANCE, _LARGEST_SPIKE, is_given=False)
    samples = [all_gaps(comparisons) for comparisons in by_kind.values()]
    floor = max(_GRID_STEPS * grid, FLOAT32_FLOOR)
    ceiling = max(TIMES_THE_LARGEST * max(float(gaps.max()) for gaps in samples), floor)
    usual = max(float(np.quantile(gaps, 0.95)) for gaps in samples)
    tolerance = min(max(_TIMES_THE_95TH_PERCENTILE * usual, floor), ceiling)
    if tolerance > _COARSE_TOLERANCE:
        ceiling = max(ceiling, _LARGEST_SPIKE)
    return Noise(by_kind, grid, tolerance, ceiling, is_given=False)


def rounds_more(candidate: Identity, reference: Identity, is_a_server: bool) -> bool:
    """Then the reference's noise says nothing of the candidate's."""
    told = [side.setup.dtype for side in (candidate, reference)]
    if all(dtype in _FINEST_FIRST for dtype in told):
        return _FINEST_FIRST.index(told[0]) > _FINEST_FIRST.index(told[1])
    rows = [[s.values for s in side.first_logprobs] for side in (candidate, reference)]
    if not (
        is_a_server
        and all(some and {row.shape[1] for row in some} == {COMPARED_LOGPROBS} for some in rows)
    ):
        return False
    of_candidate, of_reference = (_logit_grid(np.concatenate(some)) for some in rows)
    return of_candidate > 0 and not of_reference


def _logit_grid(leaders: Array) -> float:
    """The spacing of 16-bit logits, or 0 for float32.

    Differences between logprobs are differences between logits, so they show the precision even
    of a server that does not tell its dtype.
    """
    leaders = leaders[leaders[:, -1] > IMPOSSIBLE].astype(np.float64)
    differences = leaders[:, :1] - leaders[:, 1:]
    for exponent in range(1, 12):
        grid = 2.0**-exponent
        on_grid = np.abs(differences - grid * np.round(differences / grid)) < 4e-6
        # One position in eight falls on the next coarser grid by chance.
        if len(leaders) and on_grid.all(axis=1).mean() > 0.3:
            return grid
    return 0.0
