"""How far the reference is from itself, and the tolerances that follow."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._recording import NoisePair
from .._scores import IMPOSSIBLE, Array, gaps

# The candidate is compared at far more positions than the noise is measured at.
_MARGIN = 3
# For a reference that is bit-exact with itself: other kernels still round otherwise.
_FLOAT32_FLOOR = 2e-4
_GRID_STEPS = 4
# Beyond this a token could be seven times too likely and pass.
LARGEST_USEFUL_TOLERANCE = 2.0


@dataclass(frozen=True)
class Noise:
    largest_by_kind: dict[str, float]
    gaps: Array
    grid: float
    tolerance: float  # for any one logprob
    mean_tolerance: float  # for the mean of the gaps, where a small steady error shows


def measure(pairs: Sequence[NoisePair], tolerance: float | None) -> Noise:
    by_kind: dict[str, list[Array]] = {}
    for pair in pairs:
        by_kind.setdefault(pair.kind, []).append(gaps(pair.one, pair.other))
    joined = {kind: np.concatenate(parts) for kind, parts in by_kind.items()}
    largest = {kind: float(values.max()) for kind, values in joined.items()}
    grid = _logit_grid(np.concatenate([pair.one.values[:, :4] for pair in pairs]))
    if tolerance is None:
        tolerance = max(_MARGIN * max(largest.values()), _GRID_STEPS * grid, _FLOAT32_FLOOR)
        noisiest = max(float(values.mean()) for values in joined.values())
        mean_tolerance = max(_MARGIN * noisiest, _GRID_STEPS / 2 * grid, _FLOAT32_FLOOR)
    else:
        mean_tolerance = tolerance
    return Noise(largest, np.concatenate(list(joined.values())), grid, tolerance, mean_tolerance)


def _logit_grid(best: Array) -> float:
    """The spacing of 16-bit logits, or 0 for float32.

    Differences between logprobs are differences between logits, so they show the precision even
    of a server that does not tell its dtype.
    """
    best = best[best[:, -1] > IMPOSSIBLE].astype(np.float64)
    differences = best[:, :1] - best[:, 1:]
    for exponent in range(1, 12):
        grid = 2.0**-exponent
        on_grid = np.abs(differences - grid * np.round(differences / grid)) < 4e-6
        # One position in eight falls on the next coarser grid by chance.
        if len(best) and on_grid.all(axis=1).mean() > 0.3:
            return grid
    return 0.0
