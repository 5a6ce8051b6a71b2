"""Sampling with min_p, apart from the rest since some engines refuse it or do not know it."""

import itertools

import numpy as np

from .._model.requests import TOP
from .._model.scenario import Submit
from .._oracles.request_result import RequestResult
from ._check import Covered, Observed, Plan, Situation
from ._factory import RequestFactory

_SETTINGS = ((0.3, 1.5), (0.1, 1.0), (0.6, 1.0), (0.2, 0.7), (1.0, 1.2))
_LENGTH = 24
_LEAST_CHANGED = 10


class MinP(Situation):
    name = "min-p"
    parameters = frozenset({"min_p"})

    def plan(self, factory: RequestFactory) -> Plan[None]:
        for top, count in (
            (TOP, 2 * factory.workload.repeats + 1),
            (None, factory.workload.repeats),
        ):
            yield from self.ask(
                Submit(
                    factory.request(
                        factory.short(n), _LENGTH, min_p=min_p, temperature=heat, logprobs=top
                    )
                )
                for n, (min_p, heat) in zip(range(count), itertools.cycle(_SETTINGS))
            )

    def occurred(self, observed: Observed) -> Covered:
        changed = sum(map(_excluded_share, observed.judged))
        detail = f"{observed.tokens:,} tokens, of which min_p changed about {changed:.0f}"
        if changed >= _LEAST_CHANGED:
            return Covered("passed", detail)
        return Covered("uncovered", f"{detail}: give prompts that leave the model a choice")


def _excluded_share(result: RequestResult) -> float:
    """How many draws would have fallen on a listed token that min_p excludes."""
    request, scores = result.response.request, result.reference.scores
    if scores is None:
        return 0
    weights = np.exp((scores.values - scores.values[:, :1]) / request.temperature)
    return float(((weights * (weights < request.min_p)).sum(axis=1) / weights.sum(axis=1)).sum())


CHECKS = (MinP(),)
