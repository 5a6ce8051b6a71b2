"""The most that a prefix cache can hold of a prompt, given all that the engine was sent."""

import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence


class CacheBound:
    """`scope` is what two requests must share beside their tokens, as a salt and an adapter."""

    def __init__(self) -> None:
        self._prefixes = Counter[int]()

    def add(self, scope: Hashable, tokens: Sequence[int], start: int = 0) -> None:
        self._prefixes.update(itertools.islice(_prefixes(scope, tokens), start, None))

    def of(self, scope: Hashable, prompt: Sequence[int]) -> int:
        """For a prompt that has been added itself."""
        return sum(self._prefixes[prefix] > 1 for prefix in _prefixes(scope, prompt))


def _prefixes(scope: Hashable, tokens: Sequence[int]) -> Iterator[int]:
    digest = hash(scope)
    for token in tokens:
        yield (digest := hash((digest, token)))
