"""The most that a prefix cache can hold of a prompt, given all that the engine was sent."""

import itertools
from collections import Counter
from collections.abc import Hashable, Sequence


class CacheBound:
    """`scope` is what two requests must share beside their tokens, as a salt and an adapter."""

    def __init__(self, has_a_connector: bool) -> None:
        self._prefixes = Counter[Hashable]()
        # The last token is computed anyway. Only a KV connector loads it, and counts it.
        self._never_cached = 0 if has_a_connector else 1

    def add(self, scope: Hashable, tokens: Sequence[int]) -> Hashable:
        """Return the scope of the tokens that follow these."""
        added = prefixes(scope, tokens)
        self._prefixes.update(added)
        return added[-1] if added else scope

    def of(self, scope: Hashable, prompt: Sequence[int]) -> int:
        """For a prompt that has been added itself."""
        shared = sum(self._prefixes[prefix] > 1 for prefix in prefixes(scope, prompt))
        return min(shared, len(prompt) - self._never_cached)


def prefixes(scope: Hashable, tokens: Sequence[int]) -> Sequence[Hashable]:
    """For each token, a hash of it with all before it."""
    return [*itertools.accumulate((scope, *tokens), lambda *pair: hash(pair))][1:]
