"""Toy engines with the errors, and the harmless spikes, that hide in 16-bit noise."""

import zlib

import numpy as np
from toy_engine import ToyEngine

BFLOAT16 = {"noise": 0.04, "grid": 0.125}


class Distorted(ToyEngine):
    """`distort(logits, state, shape)` acts on every position that verifies a draft."""

    def __init__(self, model, config, **kwargs):
        super().__init__(model, config, **kwargs)
        self.distort = (config or {}).get("distort")

    def _view(self, state, shape, scale=1.0):
        if self.distort is None or shape in (0, 1, 6):
            return super()._view(state, shape, scale)
        true = self.table[state].copy()
        self.table[state] = self.distort(true, state, shape)
        try:
            return super()._view(state, shape, scale)
        finally:
            self.table[state] = true


class Spiky(ToyEngine):
    """As when a router flips: one position in `every` has other logits, in any kind of step."""

    def __init__(self, model, config, every=0, size=0.8, **kwargs):
        super().__init__(model, config, **kwargs)
        self.every = (config or {}).get("every", every)
        self.size = (config or {}).get("size", size)
        self.chance = np.random.default_rng([zlib.crc32(model.encode()), self.length])
        usual = self.view
        self.view = lambda *where: self._spike(*where) if self._is_due() else usual(*where)

    def _is_due(self):
        return self.every and self.chance.integers(self.every) == 0

    def _spike(self, state, *rest):
        true = self.table[state].copy()
        self.table[state] += self.chance.normal(0, self.size, len(true))
        try:
            return self._view(state, *rest)
        finally:
            self.table[state] = true
