"""Sampling with min_p, apart from the rest since some engines refuse it or do not know it."""

import itertools

import numpy as np

from .._model.requests import TOP
from .._model.scenario import Submit
from .._oracles.judgement import Judgement
from ._check import Covered, Observed, Plan, Situation
from ._material import Material

_SETTINGS = ((0.3, 1.5), (0.1, 1.0), (0.6, 1.0), (0.2, 0.7), (1.0, 1.2))
_LENGTH = 24
_LEAST_BITES = 10


class MinP(Situation):
    name = "min-p"
    parameters = frozenset({"min_p"})

    def plan(self, material: Material) -> Plan[None]:
        for top, count in ((TOP, 2 * material.effort.repeats + 1), (None, material.effort.repeats)):
            yield from self.ask(
                Submit(
                    material.request(
                        material.short(n), _LENGTH, min_p=min_p, temperature=heat, logprobs=top
                    )
                )
                for n, (min_p, heat) in zip(range(count), itertools.cycle(_SETTINGS))
            )

    def occurred(self, observed: Observed) -> Covered:
        bites = sum(map(_excluded_share, observed.judged))
        detail = f"{observed.tokens:,} tokens, of which min_p changed about {bites:.0f}"
        if bites >= _LEAST_BITES:
            return Covered("passed", detail)
        return Covered("uncovered", f"{detail}: give prompts that leave the model a choice")


def _excluded_share(judgement: Judgement) -> float:
    """How many draws would have fallen on a listed token that min_p excludes."""
    request, scores = judgement.exchange.request, judgement.reference.scores
    if scores is None:
        return 0
    weights = np.exp((scores.values - scores.values[:, :1]) / request.temperature)
    return float(((weights * (weights < request.min_p)).sum(axis=1) / weights.sum(axis=1)).sum())


CHECKS = (MinP(),)
