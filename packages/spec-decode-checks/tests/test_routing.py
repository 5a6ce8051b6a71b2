"""Routed experts may differ by near ties between two requests, and by no more."""

import numpy as np
import pytest

from spec_decode_checks._engines.offline.vllm.routing import Routing

TOKENS = (5, 6, 7, 8)
# The first of the three layers is dense.
ROUTED = np.array([[[0, 0], [2 * n, 2 * n + 1], [n, n + 1]] for n in range(4)])


def changed(where, value):
    routed = ROUTED.copy()
    routed[where] = value
    return routed


@pytest.mark.parametrize(
    ("scope", "routed", "said"),
    [
        (None, ROUTED[:, :, ::-1], None),
        (None, changed(np.s_[:, 1, 0], 9), None),
        (None, changed(np.s_[:, 2], [8, 9]), None),
        (None, changed(np.s_[3, 1], [8, 9]), None),
        (None, changed(np.s_[2:, 1], [8, 9]), "[8, 9] at position 2, and had [4, 5] after the"),
        ("adapter", np.roll(ROUTED, 1, 0), None),
        (None, ROUTED[:3], "3 rows for 4 tokens"),
        (None, None, "0 rows for 4 tokens"),
    ],
)
def test_the_same_tokens_are_routed_again(scope, routed, said):
    routing = Routing()
    assert routing.contradiction(None, TOKENS, ROUTED) is None
    found = routing.contradiction(scope, TOKENS, routed)
    assert (said in found) if said else (found is None)
