"""Many draws at one context, which show an error of any direction.

The alternative is what has been drawn there so far, on top of so many draws that came out just
right. It is known before each draw, so its likelihood ratio is expected never to grow.
"""

import math
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from .._model.requests import Request, Tokens
from .._model.scores import Array, Scores, at, joined
from .draws import Draws, draws_of

ALARM = 1 / 1e-4
# Longer outputs seldom repeat a context.
LONGEST_OUTPUT = 3
_PRIOR_DRAWS = np.array([8.0, 50.0, 300.0])
_SHARE_OF_WRONG_CONTEXTS = 0.15


class Context(NamedTuple):
    """What the draws at one context show."""

    request: Request
    earlier: Tokens
    log_odds: float  # that they follow another distribution
    draws: int
    token: int  # the one that is furthest off
    observed: int
    expected: float
    # How far off the likeliest token is, in nats. It shows before the odds do, and is no proof.
    lean: float


class Repeats:
    def __init__(self) -> None:
        self._requests: dict[Hashable, Request] = {}
        self._outputs: defaultdict[Hashable, list[tuple[Tokens, Scores]]] = defaultdict(list)

    def add(self, request: Request, tokens: Tokens, scores: Scores) -> bool:
        """Take the output, if it is of the kind that is asked for many times."""
        # What a penalty adds depends on the output, and here many outputs are read as one.
        penalised = request.presence_penalty or request.frequency_penalty
        if (request.max_tokens or math.inf) > LONGEST_OUTPUT or penalised:
            return False
        self._requests[key := repr(alike(request))] = alike(request)
        self._outputs[key].append((tokens, scores))
        return True

    def contexts(self, only: Request | None = None) -> list[Context]:
        found = []
        for key, outputs in self._outputs.items():
            if only is not None and self._requests[key] != alike(only):
                continue
            request = self._requests[key]
            tokens = tuple(token for output, _ in outputs for token in output)
            rows = defaultdict(list)
            prefixes = (output[:n] for output, _ in outputs for n in range(len(output)))
            for row, prefix in enumerate(prefixes):
                rows[prefix].append(row)
            scores = joined([scores for _, scores in outputs])
            for prefix, some in rows.items():
                drawn = tuple(tokens[row] for row in some)
                draws = draws_of(request, drawn, at(scores, np.array(some)), 0)
                found += _context(request, prefix, draws)
        return found


def alike(request: Request) -> Request:
    """Equal for requests whose draws share their contexts."""
    return replace(request, max_tokens=None)


def log_e_value(contexts: list[Context]) -> float:
    """Each context may be right or wrong on its own."""
    share = _SHARE_OF_WRONG_CONTEXTS
    odds = np.array([context.log_odds for context in contexts])
    return float(np.logaddexp(math.log(1 - share), math.log(share) + odds).sum())


def _context(request: Request, earlier: Tokens, draws: Draws) -> list[Context]:
    informative = np.flatnonzero(draws.drawn >= 0)
    if not len(informative):
        return []
    ids, columns = np.unique(draws.ids[informative], return_inverse=True)
    columns, rows = columns.reshape(len(informative), -1), np.arange(len(informative))
    chances, hits = np.zeros((2, len(rows), len(ids)))
    np.add.at(chances, (rows[:, None], columns), draws.probabilities[informative])
    hits[rows, columns[rows, draws.drawn[informative]]] = 1
    prior = _PRIOR_DRAWS[:, None, None] * chances + 1e-12
    tilts = (prior + _before(hits)) / (prior + _before(chances))
    gains = np.log((tilts * hits).sum(axis=2) / (tilts * chances).sum(axis=2)).sum(axis=1)
    log_odds = float(np.logaddexp.reduce(gains)) - math.log(len(gains))
    observed, expected = hits.sum(axis=0), chances.sum(axis=0)
    worst = int(((observed - expected) ** 2 / (expected + 1) * (ids >= 0)).argmax())
    counts = int(observed[worst]), float(expected[worst])
    top = int(expected.argmax())
    variance = float((chances[:, top] * (1 - chances[:, top])).sum())
    lean = float(observed[top] - expected[top]) ** 2 / (2 * (variance + 1))
    return [Context(request, earlier, log_odds, len(rows), int(ids[worst]), *counts, lean)]


def _before(values: Array) -> Array:
    earlier: Array = np.maximum(np.cumsum(values, axis=0) - values, 0)
    return earlier
