"""Find settings that suffice and from which none can be dropped, in few experiments."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence

Names = frozenset[str]
NOTHING: Names = frozenset()


class Search:
    """Each set is tried once at most. `best` is the smallest sufficient set so far."""

    def __init__(self, candidates: Sequence[str], experiment: Callable[[Names], bool]) -> None:
        self.best: Names | None = None
        self._candidates = candidates
        self._experiment = experiment
        self._outcomes: dict[Names, bool] = {}

    def run(self, guesses: Iterable[Names] = ()) -> Names | None:
        """Start from the first guess that suffices, or else from all candidates."""
        for start in (NOTHING, *guesses, frozenset(self._candidates)):
            if self.suffices(start):
                self.best = self._drop_singly(self._bisect(start))
                break
        return self.best

    def suffices(self, names: Names) -> bool:
        if names not in self._outcomes:
            self._outcomes[names] = self._experiment(names)
            if self._outcomes[names] and (self.best is None or len(names) < len(self.best)):
                self.best = names
        return self._outcomes[names]

    def _bisect(self, sufficient: Names) -> Names:
        # The shortest prefix that suffices ends in a needed setting. Keep that, and repeat.
        needed = NOTHING
        rest = [name for name in self._candidates if name in sufficient]
        while not self.suffices(needed):
            *rest, last = self._shortest_prefix(rest, needed)
            needed |= {last}
        return needed

    def _shortest_prefix(self, names: list[str], needed: Names) -> list[str]:
        def enough(length: int) -> bool:
            return self.suffices(needed.union(names[:length]))

        return names[: bisect_left(range(len(names)), True, lo=1, key=enough)]

    def _drop_singly(self, sufficient: Names) -> Names:
        # Bisection assumes that a further setting never does harm. This step does not.
        for name in reversed(self._candidates):
            if name in sufficient and self.suffices(sufficient - {name}):
                return self._drop_singly(sufficient - {name})
        return sufficient
