"""A sequential test of a sampler: every alternative, on every kind of token, added up.

The weighted sum of the likelihood ratios is a nonnegative supermartingale for a correct sampler, so
it ever reaches 1/a with probability at most a (Ville's inequality), however often it is looked at.
"""

import math

import numpy as np

from .._model.requests import Request, Tokens
from .._model.scores import Array, Scores
from .._model.side import EngineInfo
from . import alternatives
from .draws import draws_of
from .logits_processing import modelled_in
from .lookup import proposals

# A run holds two of these tests. With the three others that is 0.95 false alarms in 1,000.
ALARM = 1 / 2.5e-4

_STRATA = (
    "all sampled tokens",
    "temperatures below 1",
    "temperature 1",
    "temperatures above 1",
    "requests with top-k",
    "requests with top-p",
    "requests with penalties, bias, allowed tokens or min_p",
    "seeded requests",
    "unseeded requests",
    "first draft positions",
    "later draft positions",
    "bonus positions",
    "drafts from long n-grams",
    "positions after two likeliest tokens",
)
_SHARES = np.array([0.5, *[0.5 / (len(_STRATA) - 1)] * (len(_STRATA) - 1)])
_LOG_WEIGHTS = np.log(_SHARES / len(alternatives.ALTERNATIVES))[:, None]
_CHANCE_BINS = 200
_PLAIN_Z = 3.7
_Z_FOR_90_PERCENT_POWER = 1.2816


class EValue:
    def __init__(self, info: EngineInfo) -> None:
        self._info = info
        shape = (len(_STRATA), len(alternatives.ALTERNATIVES))
        self._log_ratios = np.zeros(shape)
        self._best_gain = np.full(shape, -np.inf)
        self._best_label = np.zeros(shape, int)
        self._expected = np.zeros((len(_STRATA), len(alternatives.EVENTS)))
        self._observed = np.zeros_like(self._expected)
        self._variance = np.zeros_like(self._expected)
        self._draft_chances = np.zeros(_CHANCE_BINS)
        self.tokens = 0
        self.is_informed = False  # one logprob a position says nothing about a draw
        self.history: list[tuple[int, float]] = []  # tokens so far, log10 of the evidence
        self.alarm_at: int | None = None

    def add(
        self, request: Request, tokens: Tokens, scores: Scores, error: float = 0, label: int = 0
    ) -> Array:
        """Weigh one request's tokens, and return the positions of those that were forbidden."""
        draws = draws_of(request, tokens, scores, error, self._info.vocabulary_size)
        first = list(proposals(request.prompt, tokens, self._info))
        outcome = alternatives.settle(
            draws, first, proposals(request.prompt, tokens, self._info, latest=True)
        )
        strata = _strata(request, np.array(first), draws.drawn == 0)
        gains = alternatives.close_request(strata @ outcome.gains)
        self._log_ratios += gains
        self._best_label[gains > self._best_gain] = label
        self._best_gain = np.maximum(self._best_gain, gains)
        self._expected += strata @ outcome.chances
        self._observed += strata @ outcome.hits
        self._variance += strata @ (outcome.chances * (1 - outcome.chances))
        chances = outcome.chances[:, self._draft_event]
        bins = (chances[chances > 0] * _CHANCE_BINS).astype(int)
        self._draft_chances += np.bincount(bins, minlength=_CHANCE_BINS)

        self.tokens += len(tokens)
        self.is_informed |= bool(outcome.chances.any())
        log_e_value = float(np.logaddexp.reduce((self._log_ratios + _LOG_WEIGHTS).ravel()))
        self.history.append((self.tokens, log_e_value / math.log(10)))
        if self.alarm_at is None and log_e_value >= math.log(ALARM):
            self.alarm_at = self.tokens
        return np.flatnonzero(draws.forbidden)

    def strongest(self) -> tuple[str, int]:
        """The likeliest alternative in words, and the label of its strongest request."""
        weighted = self._log_ratios + _LOG_WEIGHTS
        stratum, index = divmod(int(weighted.argmax()), len(alternatives.ALTERNATIVES))
        event, symptom = alternatives.ALTERNATIVES[index]
        if event is not None:
            symptom = (
                f"{alternatives.EVENTS[event]} was emitted "
                f"{self._observed[stratum, event]:,.0f} times "
                f"where {self._expected[stratum, event]:,.0f} were expected"
            )
        return f"over {_STRATA[stratum]}, {symptom}", int(self._best_label[stratum, index])

    def draft_bias(self) -> str:
        """Whether drafts are plainly accepted too often or too seldom, if either."""
        excess = (self._observed - self._expected) / np.sqrt(self._variance + 1)
        furthest = max(excess[:, self._draft_event], key=abs)
        return "" if abs(furthest) < _PLAIN_Z else "lenient" if furthest > 0 else "strict"

    def smallest_leniency(self) -> float | None:
        """The least excess of acceptance that these positions would show 9 times in 10."""
        chance = ((np.arange(_CHANCE_BINS) + 0.5) / _CHANCE_BINS)[:, None]
        other_chance = alternatives.lenient(chance, alternatives.LENIENCIES)
        on_hit, on_miss = np.log(other_chance / chance), np.log((1 - other_chance) / (1 - chance))
        needed = math.log(ALARM) - _LOG_WEIGHTS[0, 0]
        for percent in range(1, 101):
            true = np.minimum(chance * (1 + percent / 100), 1)
            mean = self._draft_chances @ (true * on_hit + (1 - true) * on_miss)
            variance = self._draft_chances @ (true * (1 - true) * (on_hit - on_miss) ** 2)
            if (mean - _Z_FOR_90_PERCENT_POWER * np.sqrt(variance)).max() >= needed:
                return percent / 100
        return None

    @property
    def _draft_event(self) -> int:
        return alternatives.LOOKUP if self._info.lookup_range else alternatives.LIKELIEST


def _strata(request: Request, proposed: Array, was_likeliest: Array) -> Array:
    """Each row depends on earlier tokens only, never on the token that it selects."""
    token, offset, matched = proposed.T
    history = np.concatenate([[False, False], was_likeliest])
    rows = np.broadcast_arrays(
        True,
        request.temperature < 1,
        request.temperature == 1,
        request.temperature > 1,
        request.top_k > 0,
        request.top_p < 1,
        bool(modelled_in(request)),
        request.seed is not None,
        request.seed is None,
        offset == 0,
        (offset > 0) & (token >= 0),
        (offset > 0) & (token < 0),
        matched >= 3,
        history[:-2] & history[1:-1],
    )
    return np.array(rows, float)
