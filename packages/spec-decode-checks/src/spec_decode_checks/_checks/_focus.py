"""Many draws at a few contexts, chosen where a drafter that samples can do most harm.

A fault in the draw after a rejection moves each context's distribution in a direction of its own,
so it cancels out over many contexts and adds up at one.
"""

import math
import random
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from .._model.recording import RequestResponse
from .._model.requests import TOP, Request
from .._model.scenario import Submit
from .._oracles.gaps import own_scores
from .._oracles.repeats import Repeats, alike
from ._check import Plan
from ._contexts import BEST_ACCEPTANCE, DRAW_LENGTH, Seen, truncated, two_token_probes
from ._factory import RequestFactory

Ask = Callable[[Iterable[Submit]], Plan[list[RequestResponse]]]

# A prompt is prefilled again for each draw.
_PROMPT = 8
_LOOKED_AT = 128
_TRIED, _KEPT = 12, 3
_BATCH = 128
_PROBES_SHARE = 0.78


def focus(ask: Ask, factory: RequestFactory, draws: int) -> Plan[int]:
    """Return how many were drawn."""
    cuts = [(text, end) for text in factory.continued for end in range(_PROMPT, len(text) + 1)]
    cuts = random.Random(factory.workload.seed).sample(cuts, min(len(cuts), _LOOKED_AT, draws // 8))
    prompts = dict.fromkeys(text[end - _PROMPT : end] for text, end in cuts)
    looked = yield from ask(Submit(factory.request(p, DRAW_LENGTH, logprobs=TOP)) for p in prompts)
    if not _first_steps(looked):
        return 0
    seen = [
        Seen(response.request.prompt, response.tokens[: factory.lead], scores)
        for response in looked
        if response.completion and len(response.tokens) == DRAW_LENGTH
        if (scores := own_scores(response.completion)) is not None
    ]
    drawn, share = _Draws(ask), int(_PROBES_SHARE * draws)
    measured = []
    for probe in two_token_probes(factory, seen)[:_TRIED]:
        if (rate := (yield from drawn.acceptance(probe.trial, share // (6 * _TRIED)))) is None:
            break
        measured.append((abs(rate - BEST_ACCEPTANCE), probe.tuned_to(rate)))
    measured.sort(key=lambda pair: pair[0])
    yield from drawn.narrow([request for _, request in measured[:_KEPT]], share)
    # These also get all that an engine without logit_bias has left.
    yield from drawn.narrow(truncated(factory, seen)[: _TRIED // 2], draws)
    return drawn.count


class _Draws:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._repeats = Repeats()
        self.count = 0

    def acceptance(self, request: Request, count: int) -> Plan[float | None]:
        # One token more, since a draft that the ending cuts off may not count as accepted.
        answered = yield from self._draw(replace(request, max_tokens=DRAW_LENGTH + 1), count)
        steps = _first_steps(answered)
        return sum(taken > 0 for _, taken in steps) / max(len(steps), 1) if answered else None

    def narrow(self, requests: Sequence[Request], until: int) -> Plan[None]:
        """Each round keeps the half that looks worse, and the last gets what is left."""
        kept = list(requests)
        while kept and (left := until - self.count) > 0:
            count = left if len(kept) == 1 else left // (4 * len(kept)) + 1
            for request in kept:
                if not (yield from self._draw(request, count)):
                    return
            kept = sorted(kept, key=self._suspicion)[len(kept) // 2 :]

    def _draw(self, request: Request, count: int) -> Plan[list[RequestResponse]]:
        answered = []
        for start in range(0, count, _BATCH):
            answered += yield from self._ask([Submit(request)] * min(_BATCH, count - start))
        for response in answered:
            if response.completion and (scores := own_scores(response.completion)) is not None:
                self._repeats.add(response.request, response.tokens, scores)
        self.count += len(answered)
        return answered

    def _suspicion(self, request: Request) -> float:
        own = (c for c in self._repeats.contexts() if c.request == alike(request))
        return max((context.log_odds for context in own if context.expected), default=-math.inf)


def _first_steps(answered: Sequence[RequestResponse]) -> list[tuple[int, int]]:
    """A server may give only the whole batch's steps, with its first answer."""
    drafts = [e.completion.drafts for e in answered if e.completion and e.completion.drafts]
    return list(drafts[0]) if len(drafts) == 1 else [steps[0] for steps in drafts]
