"""Many draws at a few contexts, chosen where a drafter that samples can do most harm.

A fault in the draw after a rejection moves each context's distribution in a direction of its own,
so it cancels out over many contexts and adds up at one.
"""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from .._model.recording import Exchange
from .._model.requests import TOP, Request, Tokens
from .._model.scenario import Submit
from .._model.scores import Scores, value_of
from .._oracles.gaps import own_scores
from .._oracles.repeats import Repeats
from ._check import Plan
from ._material import Fields, Material

Ask = Callable[[Iterable[Submit]], Plan[list[Exchange]]]

DRAW_LENGTH = 2
# A prompt is prefilled again for each draw.
_PROMPT = 8
_LOOKED_AT = 96
_CONTEXTS = 8  # of each kind
_BATCH = 128
# Where the draft is accepted this often, rejections are frequent and still say something about it.
_BEST_ACCEPTANCE = 0.38
_FAVOURITE_SHARE = 0.65
_TRUNCATIONS: tuple[Fields, ...] = (
    {"temperature": 0.7, "top_k": 3},
    {"temperature": 1.0, "top_p": 0.8},
    {"temperature": 0.5},
    {"temperature": 1.4, "top_k": 4},
)


class _Seen(NamedTuple):
    """A short prompt, and its logprobs up to the first drafted position."""

    prompt: Tokens
    lead: Tokens
    scores: Scores


def focus(ask: Ask, material: Material, draws: int) -> Plan[int]:
    """Return how many were drawn. Each round keeps the contexts that look worst so far."""
    chance = random.Random(material.effort.seed)
    cuts = [(text, end) for text in material.continued for end in range(_PROMPT, len(text) + 1)]
    cuts = chance.sample(cuts, min(len(cuts), _LOOKED_AT, draws // 8))
    prompts = dict.fromkeys(text[end - _PROMPT : end] for text, end in cuts)
    looked = yield from ask(Submit(material.request(p, DRAW_LENGTH, logprobs=TOP)) for p in prompts)
    seen = [
        _Seen(exchange.request.prompt, exchange.tokens[: material.lead], scores)
        for exchange in looked
        if exchange.completion and len(exchange.tokens) == DRAW_LENGTH
        if (scores := own_scores(exchange.completion)) is not None
    ]
    if not any(exchange.completion and exchange.completion.drafts for exchange in looked):
        return 0
    rounds, left = _Rounds(ask), draws
    for kind in (_two_tokens, _truncated):
        found = sorted((pair for one in seen for pair in kind(material, one)), key=lambda p: -p[0])
        requests = list({request.prompt: request for _, request in found[:_CONTEXTS]}.values())
        # The second kind also gets what the first could not use.
        left -= yield from rounds.spend(requests, left * 3 // 5 if kind is _two_tokens else left)
    return draws - left


class _Rounds:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._repeats = Repeats()
        self._drawn = 0

    def spend(self, requests: Sequence[Request], draws: int) -> Plan[int]:
        before, scored = self._drawn, []
        for request in requests:
            answered = yield from self._draw(request, draws // (8 * len(requests)))
            steps = [step for e in answered if e.completion for step in e.completion.drafts]
            if not answered:
                break  # it refuses this kind
            if steps:
                accepted = sum(accepted > 0 for _, accepted in steps) / len(steps)
                scored.append((abs(accepted - _BEST_ACCEPTANCE), request))
        kept = [request for _, request in sorted(scored, key=lambda pair: pair[0])[:3]]
        while kept and (left := draws - (self._drawn - before)) > 0:
            for request in kept:
                if not (
                    yield from self._draw(request, min(-(-left // len(kept)), draws // 10 + 1))
                ):
                    return self._drawn - before
            kept = sorted(kept, key=lambda r: -self._log_odds(r))[: max(len(kept) - 1, 1)]
        return self._drawn - before

    def _draw(self, request: Request, count: int) -> Plan[list[Exchange]]:
        answered = []
        for start in range(0, count, _BATCH):
            answered += yield from self._ask([Submit(request)] * min(_BATCH, count - start))
        for exchange in answered:
            if exchange.completion and (scores := own_scores(exchange.completion)) is not None:
                self._repeats.add(exchange.request, exchange.tokens, scores)
        self._drawn += len(answered)
        return answered

    def _log_odds(self, request: Request) -> float:
        own = (c.log_odds for c in self._repeats.contexts() if c.request == request)
        return max(own, default=-math.inf)


def _two_tokens(material: Material, seen: _Seen) -> Iterator[tuple[float, Request]]:
    """Allow the favourite and a token that the drafter will not think of, lifted to its side."""
    scores, row = seen.scores, material.lead
    favourite, best = int(scores.ids[row, 0]), float(scores.values[row, 0])
    options = []
    for rare, value in zip(
        scores.ids[row, :-1].tolist(), scores.values[row].tolist(), strict=False
    ):
        bias = round(math.log(1 / _FAVOURITE_SHARE - 1) + best - value, 1)
        if best - value > 2.5 and bias < 30 and rare not in seen.lead:
            options.append((_chance_of_lead(seen, {favourite: 0, rare: bias}), rare, bias))
    if options and favourite not in seen.lead:
        reached, rare, bias = max(options)
        allowed = tuple(sorted({*seen.lead, favourite, rare}))
        fields: Fields = {"allowed_token_ids": allowed, "logit_bias": {rare: bias}}
        request = material.request(
            seen.prompt, DRAW_LENGTH, temperature=1.0, logprobs=TOP, **fields
        )
        yield reached - abs(math.exp(best) - _BEST_ACCEPTANCE) / 2, request


def _truncated(material: Material, seen: _Seen) -> Iterator[tuple[float, Request]]:
    """The model's own choice among a few tokens, after a lead that is all but certain."""
    fields = _TRUNCATIONS[sum(seen.prompt) % len(_TRUNCATIONS)]
    reached = math.exp(seen.scores.values[0, 0]) if seen.lead else 1
    rival = math.exp(seen.scores.values[material.lead, 1:2].max(initial=-math.inf))
    yield reached**2 * rival, material.request(seen.prompt, DRAW_LENGTH, logprobs=TOP, **fields)


def _chance_of_lead(seen: _Seen, biases: dict[int, float]) -> float:
    """At least, when only it and these are allowed."""
    if not seen.lead:
        return 1
    best, last = float(seen.scores.values[0, 0]), float(seen.scores.values[0, -1])
    values = ((value_of(seen.scores, 0, token) or last) + bias for token, bias in biases.items())
    return 1 / (1 + sum(math.exp(value - best) for value in values))
