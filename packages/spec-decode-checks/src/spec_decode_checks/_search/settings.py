"""Engine settings for each round of an exploration, steered toward values not yet tried."""

import itertools
import math
import random
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from .._model.settings import SPECULATIVE, Drawn, Setting, in_words, is_given
from .._model.side import Identity, Side

_PROPOSALS = 6
_IN_THE_THEME, _MOST_LIKELY = 5, 0.6
# Many settings meet in more pairs, and few hide less of each other.
_DENSITIES = (1, 2, 3)
# In halvings of a value's chance. It is not ruled out, since it may go with other settings.
_BLAME = 3


class SettingsDraw:
    def __init__(self, rows: Mapping[str, Setting], sides: Sequence[Side], seed: int) -> None:
        speculates = any(side.speculative_config for side in sides)
        self._rows = {
            name: row
            for name, row in rows.items()
            if speculates or not name.startswith(SPECULATIVE)
            if row.overrides or not any(is_given(side, name) for side in sides)
        }
        self._given = {name: value for side in sides for name, value in side.kwargs.items()}
        self.engine: Identity | None = None  # the candidate, with the user's own settings
        self._chance = random.Random(f"settings {seed}")
        self._tried, self._halvings = Counter[str](), defaultdict[str, float](float)
        self._theme: tuple[str, ...] = ()
        self._themes = Counter[tuple[str, ...]]()

    def __bool__(self) -> bool:
        return bool(self._rows)

    @property
    def count(self) -> int:
        """Of the values with which both engines ran."""
        return len(self._tried)

    def next(self) -> Drawn:
        """Settings that meet the same checks also meet each other, so each round has a theme."""

        def staleness(drawn: Drawn) -> float:
            words = in_words(drawn)
            return statistics.mean([self._tried[word] for word in words] or [math.inf])

        themes = list(dict.fromkeys(row.checks for row in self._usable().values())) or [()]
        self._theme = min(themes, key=lambda theme: self._themes[theme] + self._chance.random())
        proposal = partial(self._proposal, self._chance.choice(_DENSITIES))
        proposals = filter(self._fits, iter(proposal, None))
        return min(itertools.islice(proposals, _PROPOSALS), key=staleness)

    def checks_for(self, drawn: Drawn) -> list[str]:
        return [name for setting in drawn for name in self._rows[setting].checks]

    def accepted(self, drawn: Drawn) -> None:
        self._tried.update(in_words(drawn))
        self._themes[self._theme] += bool(drawn)

    def refused(self, drawn: Drawn, reason: str) -> None:
        """Blame the values that the reason names, or else those that have never run."""
        named = {name: drawn[name] for name in drawn if name.removeprefix(SPECULATIVE) in reason}
        blamed = in_words(named) or [word for word in in_words(drawn) if word not in self._tried]
        for word in blamed:
            self._halvings[word] += _BLAME / len(blamed)

    def _usable(self) -> dict[str, Setting]:
        engine = self.engine
        return {name: row for name, row in self._rows.items() if engine and row.applies(engine)}

    def _fits(self, drawn: Drawn) -> bool:
        engine, together = self.engine, self._given | drawn
        return all(engine and self._rows[name].fits(engine, together) for name in drawn)

    def _proposal(self, density: int) -> Drawn:
        drawn = {}
        for name, row in self._usable().items():
            value, chance = self._chance.choice(row.values), row.chance
            [word] = in_words({name: value})
            times = _IN_THE_THEME if row.checks == self._theme else density
            chance = max(chance, min(times * chance, _MOST_LIKELY))
            if chance == 1 or self._chance.random() < chance / 2 ** self._halvings[word]:
                drawn[name] = value
                drawn |= {k: v for k, v in (row.brings or {}).items() if k in self._rows}
        return drawn
