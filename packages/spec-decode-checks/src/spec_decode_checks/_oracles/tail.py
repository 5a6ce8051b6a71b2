"""Alternatives that tokens from beyond the listed ones are too frequent.

Their probabilities are unknown, but their sum has a bound: they share what the list leaves of 1,
and none is likelier than the last that is listed. The emitted token's own probability is known.
"""

import numpy as np

from .._model.scores import ROUNDING, Array

# How far below the last listed logprob a token lies, and the share of draws that are such garbage.
DEPTHS = np.array([0.0, 3.0, 7.0])
SHARES = np.array([0.002, 0.02, 0.3])
ALTERNATIVES = (len(DEPTHS) + 1) * len(SHARES)
# Above that of any model in use, for an engine that does not tell its own.
LARGEST_VOCABULARY = 2**19
_SUM_ROUNDING = 1e-5


def weight_below(
    values: Array, depth: Array, temperature: float, vocabulary: int, add_up_to_1: bool
) -> Array:
    """The most that all tokens this far below the list weigh, tempered, if the best weighs 1."""
    values = np.clip(values, -80, 0)
    last = values[:, -1:] + ROUNDING
    left = np.maximum(1 - (np.exp(values) * (values > last)).sum(axis=1, keepdims=True), 0)
    edge = last - depth
    mass = np.log(vocabulary) + edge
    if add_up_to_1:
        mass = np.minimum(np.log(left + _SUM_ROUNDING), mass)
    power = 1 / temperature
    # Tempering favours a few large probabilities below temperature 1, and many small ones above.
    tempered = (
        mass + edge * (power - 1) if power >= 1 else mass * power + np.log(vocabulary) * (1 - power)
    )
    weight: Array = np.exp(np.minimum(tempered - values[:, :1] * power, 50))
    return weight


def gains(chances: Array, hits: Array, surprise: Array) -> Array:
    """`chances` bounds from above how likely each depth is: (positions, depths)."""
    chances, hits = np.maximum(chances, 1e-12)[:, :, None], hits[:, :, None]
    ratios = np.where(chances < 0.5, 1 - SHARES + SHARES * hits / chances, 1)
    any_token_alike = 1 - SHARES + SHARES * surprise[:, None]
    gained: Array = np.log(np.hstack([ratios.reshape(len(chances), -1), any_token_alike]))
    return gained
