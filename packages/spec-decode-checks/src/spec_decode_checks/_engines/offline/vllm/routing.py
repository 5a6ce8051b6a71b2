"""The experts that vLLM says it has routed each token to, set against what it said before."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from .cache_bound import prefixes

# A near tie changes one of a token's experts, and seldom two. One such token is let pass.
_LEAST_ROWS = 2


class Routing:
    def __init__(self) -> None:
        self._experts: dict[Hashable, frozenset[int]] = {}

    def contradiction(self, scope: Hashable, tokens: Sequence[int], routed: Any) -> str | None:
        """`routed` has a row for each of the tokens, and in it the experts of each layer."""
        if (count := 0 if routed is None else len(routed)) != len(tokens):
            return f"routed_experts has {count} rows for {len(tokens)} tokens"
        # Later layers inherit the near ties of earlier ones. Those that do not route are constant.
        layer = int(np.argmax(np.ptp(routed, axis=(0, 2)) > 0))
        rows = map(frozenset, routed[:, layer].tolist())
        wrong = []
        for position, (prefix, own) in enumerate(zip(prefixes(scope, tokens), rows, strict=True)):
            earlier = self._experts.setdefault(prefix, own)
            if len(earlier - own) > max(len(earlier) / 2, 1):
                wrong.append(f"{sorted(own)} at position {position}, and had {sorted(earlier)}")
        if len(wrong) < _LEAST_ROWS:
            return None
        return f"routed_experts has {wrong[0]} after the same tokens"
