"""Requests for one draw at the first drafted position, where an error in it would be largest."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from .._model.requests import TOP, Request, Tokens
from .._model.scores import Scores, value_of
from ._factory import Fields, RequestFactory

DRAW_LENGTH = 2
# Where the draft is accepted this often, rejections are frequent and still say something about it.
BEST_ACCEPTANCE = 0.42
# Both make the drafter's distribution another than its raw one, which a verifier may take for it.
_TEMPERATURE, _TOP_K = 0.7, 3
# The top token's share of the draws that follow a rejection.
_RESIDUAL_SHARE = 0.43
_SURE_ENOUGH = 0.95
_TRUNCATIONS: tuple[Fields, ...] = (
    {"temperature": 0.7, "top_k": 3},
    {"temperature": 0.8, "top_p": 0.7},
    {"temperature": 1.3, "top_k": 2},
)


class Seen(NamedTuple):
    """A short prompt, and its logprobs up to the first drafted position."""

    prompt: Tokens
    lead: Tokens
    scores: Scores
    is_drafted: bool  # the top token there was an accepted draft


class TwoTokenProbe(NamedTuple):
    """Only the top token is allowed, and a token that no drafter thinks of, lifted to its side."""

    request: Request
    boosted_token: int
    gap: float

    @property
    def trial(self) -> Request:
        """Its acceptance is the top token's share of the drafts."""
        return self.tuned_to(1)

    def tuned_to(self, acceptance: float) -> Request:
        return replace(self.request, logit_bias={self.boosted_token: _bias(self.gap, acceptance)})


def two_token_probes(factory: RequestFactory, seen: Sequence[Seen]) -> list[TwoTokenProbe]:
    """The most promising first."""
    found = (pair for one in seen if (pair := _two_token_probe(factory, one)))
    return [probe for _, probe in sorted(found, key=lambda pair: -pair[0])]


def with_a_lifted_token(factory: RequestFactory, seen: Seen) -> Fields:
    """Without one, a token drawn afresh is as likely as one drawn after a rejection."""
    if not (found := _two_token_probe(factory, seen)):
        return {}
    request = found[1].tuned_to(BEST_ACCEPTANCE)
    return {"temperature": request.temperature, "logit_bias": request.logit_bias}


def by_promise(seen: Sequence[Seen]) -> list[Seen]:
    """First the model's own choice among a few close tokens, after a lead that is near certain."""

    def promise(one: Seen) -> float:
        reached = _share(one.scores, 0) if one.lead else 1
        return reached**2 * (1 - _share(one.scores, len(one.lead)))

    return sorted(seen, key=promise, reverse=True)


def truncated(factory: RequestFactory, seen: Sequence[Seen]) -> list[Request]:
    return [
        factory.request(one.prompt, DRAW_LENGTH, logprobs=TOP, **fields)
        for one, fields in zip(by_promise(seen), itertools.cycle(_TRUNCATIONS))
    ]


def _two_token_probe(factory: RequestFactory, seen: Seen) -> tuple[float, TwoTokenProbe] | None:
    ids, values = (
        array[len(seen.lead)].tolist() for array in (seen.scores.ids, seen.scores.values)
    )
    options = [
        (min(_chance_of_lead(seen, ids[0], token, values[0] - value), _SURE_ENOUGH), rank)
        for rank, (token, value) in enumerate(zip(ids[:-1], values, strict=False))
        if rank > _TOP_K and values[0] - value < 30 and token not in seen.lead
    ]
    if not options or ids[0] in seen.lead:
        return None
    reached, rank = max(options)
    request = factory.request(
        seen.prompt,
        DRAW_LENGTH,
        temperature=_TEMPERATURE,
        top_k=_TOP_K,
        logprobs=TOP,
        allowed_token_ids=tuple(sorted({*seen.lead, ids[0], ids[rank]})),
    )
    promise = reached - abs(_share(seen.scores, len(seen.lead)) - BEST_ACCEPTANCE)
    return promise, TwoTokenProbe(request, ids[rank], values[0] - values[rank])


def _bias(gap: float, acceptance: float) -> float:
    share = min(acceptance + (1 - acceptance) * _RESIDUAL_SHARE, 0.9)
    return round(gap + _TEMPERATURE * math.log(1 / share - 1), 1)


def _share(scores: Scores, position: int) -> float:
    """The top token's, in a drafter that agrees with the model."""
    best = scores.values[position, :_TOP_K]
    return float(1 / np.exp((best - best[0]) / _TEMPERATURE).sum())


def _chance_of_lead(seen: Seen, top_token: int, boosted_token: int, gap: float) -> float:
    """At least: the same tokens are allowed and lifted at the position before."""
    if not seen.lead:
        return 1
    best, last = (float(seen.scores.values[0, column]) for column in (0, -1))
    biases = {top_token: 0, boosted_token: _bias(gap, BEST_ACCEPTANCE)}
    values = ((value_of(seen.scores, 0, token) or last) + bias for token, bias in biases.items())
    return 1 / (1 + sum(math.exp((value - best) / _TEMPERATURE) for value in values))
