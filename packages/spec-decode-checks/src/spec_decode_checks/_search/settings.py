"""Engine settings for each round of an exploration, steered toward values not yet tried."""

import math
import random
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence

from .._model.settings import SPECULATIVE, Drawn, Setting, in_words, is_given
from .._model.side import Identity, Side

_PROPOSALS = 6


class SettingsDraw:
    def __init__(self, rows: Mapping[str, Setting], sides: Sequence[Side], seed: int) -> None:
        speculates = any(side.speculative_config for side in sides)
        self._rows = {
            name: row
            for name, row in rows.items()
            if speculates or not name.startswith(SPECULATIVE)
            if row.overrides or not any(is_given(side, name) for side in sides)
        }
        self.engine: Identity | None = None  # the candidate, with the user's own settings
        self._chance = random.Random(f"settings {seed}")
        self._tried, self._refused = Counter[str](), Counter[str]()

    def __bool__(self) -> bool:
        return bool(self._rows)

    @property
    def count(self) -> int:
        """Of the values with which both engines ran."""
        return len(self._tried)

    def next(self) -> Drawn:
        def staleness(drawn: Drawn) -> float:
            words = in_words(drawn)
            return statistics.mean([self._tried[word] for word in words] or [math.inf])

        return min((self._proposal() for _ in range(_PROPOSALS)), key=staleness)

    def checks_for(self, drawn: Drawn) -> list[str]:
        return [name for setting in drawn for name in self._rows[setting].checks]

    def accepted(self, drawn: Drawn) -> None:
        self._tried.update(in_words(drawn))

    def refused(self, drawn: Drawn, reason: str) -> None:
        """A value that the reason names is blamed most. It may go with other settings."""
        for name, word in zip(drawn, in_words(drawn), strict=True):
            is_named = name.removeprefix(SPECULATIVE) in reason
            self._refused[word] += 3 if is_named else word not in self._tried

    def _proposal(self) -> Drawn:
        drawn = {}
        for name, row in self._rows.items():
            value = self._chance.choice(row.values)
            [word] = in_words({name: value})
            applies = self.engine is not None and row.applies(self.engine)
            if applies and self._chance.random() < row.chance / 2 ** self._refused[word]:
                drawn[name] = value
        return drawn
