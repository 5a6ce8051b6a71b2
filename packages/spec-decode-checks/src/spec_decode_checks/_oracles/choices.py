"""Whether a request's choices are independent: what one drew must say nothing about the next."""

import math

import numpy as np

from .._model.scores import Array
from .draws import Draws

ALARM = 1 / 5e-5
_ODDS = np.array([1.3, 2.0, 5.0, 50.0, 0.5])
_EVENTS = (
    "the same token as the choice before",
    "the likeliest token just where the choice before did",
)


class Independence:
    def __init__(self) -> None:
        self._log_ratios = np.zeros((len(_EVENTS), len(_ODDS)))
        self._observed, self._expected = np.zeros((2, len(_EVENTS)))
        self.positions = 0

    def add(self, draws: Draws, before: Draws, tokens_before: Array) -> None:
        """Position by position, since engines draw their random numbers so."""
        shared = min(len(draws.drawn), len(before.drawn))
        chances, drawn = draws.probabilities[:shared], draws.drawn[:shared]
        columns = np.arange(chances.shape[1])
        same = draws.ids[:shared] == tokens_before[:shared, None]
        alike = (columns == 0) == (before.drawn[:shared, None] == 0)
        events = np.stack([same, alike]) & (drawn >= 0)[:, None]
        chance = np.minimum((events * chances).sum(axis=2), 1)
        hits = (events & (columns == drawn[:, None])).any(axis=2)
        fair = 1 + chance[:, :, None] * (_ODDS - 1)
        gains = np.log(np.where(hits[:, :, None], _ODDS, 1) / fair)
        self._log_ratios += gains.sum(axis=1) - shared * math.log1p(draws.distortion)
        self._observed += hits.sum(axis=1)
        self._expected += chance.sum(axis=1)
        self.positions += int(((chance > 0.01) & (chance < 0.99)).any(axis=0).sum())

    def symptom(self) -> str | None:
        e_value = np.logaddexp.reduce(self._log_ratios.ravel()) - math.log(self._log_ratios.size)
        if e_value < math.log(ALARM):
            return None
        event = int(self._log_ratios.max(axis=1).argmax())
        return (
            f"a choice emitted {_EVENTS[event]} {self._observed[event]:,.0f} times, where "
            f"{self._expected[event]:,.0f} were expected (p < 1e-{int(e_value / math.log(10))})"
        )
