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
from .._oracles.lookup import offsets_of
from .._oracles.repeats import Context, Repeats, log_e_value
from ._check import Plan
from ._contexts import BEST_ACCEPTANCE, DRAW_LENGTH, Seen, truncated, two_token_probes
from ._factory import RequestFactory

Ask = Callable[[Iterable[Submit]], Plan[list[RequestResponse]]]

# A prompt is prefilled again for each draw.
_PROMPT, _COPIED = 8, 3
_LOOKED_AT = 128
_TRIED, _KEPT = 12, 3
_BATCH, _MOST_MORE = 128, 3000
_SUSPECT, _PLAIN = 1.5, 25  # in nats
_PROBES_SHARE = 0.78


def look(
    ask: Ask, factory: RequestFactory, count: int, needs_drafts: bool = False
) -> Plan[list[Seen]]:
    """At the first tokens after short prompts."""
    cuts = [(text, end) for text in factory.continued for end in range(_PROMPT, len(text) + 1)]
    cuts = random.Random(factory.workload.seed).sample(cuts, min(len(cuts), _LOOKED_AT, count))
    # After a copy of what follows, even n-grams draft it.
    copied = _COPIED * bool(factory.info.lookup_range)
    prompts = dict.fromkeys(
        t[end - copied : end + copied] + t[end - _PROMPT : end] for t, end in cuts
    )
    # One token more, since a draft that the ending cuts off may not count as accepted.
    asked = (Submit(factory.request(prompt, DRAW_LENGTH + 1, logprobs=TOP)) for prompt in prompts)
    looked = yield from ask(asked)
    return [
        Seen(e.request.prompt, e.tokens[: factory.lead], scores, _is_drafted(e, factory))
        for e in looked
        if e.completion and len(e.tokens) > DRAW_LENGTH
        if (scores := own_scores(e.completion)) is not None
    ] * bool(_first_steps(looked) or not needs_drafts)


def _is_drafted(response: RequestResponse, factory: RequestFactory) -> bool:
    answer = response.completion
    offsets = offsets_of(response.request.prompt, answer, factory.info) if answer else []
    return any(offsets[: factory.lead + 2])


def focus(ask: Ask, factory: RequestFactory, draws: int) -> Plan[int]:
    """Return how many were drawn."""
    seen = yield from look(ask, factory, draws // 8, needs_drafts=True)
    drawn, share = Race(ask), int(_PROBES_SHARE * draws)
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


class Race:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._repeats = Repeats()
        self.count = 0

    def acceptance(self, request: Request, count: int) -> Plan[float | None]:
        # One token more, since a draft that the ending cuts off may not count as accepted.
        answered = yield from self.draw(replace(request, max_tokens=DRAW_LENGTH + 1), count)
        steps = _first_steps(answered)
        return sum(taken > 0 for _, taken in steps) / max(len(steps), 1) if answered else None

    def narrow(self, requests: Sequence[Request], until: int) -> Plan[None]:
        """Each round keeps the half that looks worse, and the last gets what is left."""
        kept = list(requests)
        while kept and (left := until - self.count) > 0:
            count = left if len(kept) == 1 else left // (4 * len(kept)) + 1
            for request in kept:
                if not (yield from self.draw(request, count)):
                    return
            kept = sorted(kept, key=self._suspicion)[len(kept) // 2 :]
        # One that still looks wrong gets more, until it is plainly so or no longer does.
        for _ in range(_MOST_MORE // _BATCH if kept else 0):
            is_open = _SUSPECT < log_e_value(self._contexts(kept[-1])) < _PLAIN
            if not (is_open and (yield from self.draw(kept[-1], _BATCH))):
                return

    def draw(self, request: Request, count: int) -> Plan[list[RequestResponse]]:
        answered = []
        for start in range(0, count, _BATCH):
            answered += yield from self._ask([Submit(request)] * min(_BATCH, count - start))
        for response in answered:
            if response.completion and (scores := own_scores(response.completion)) is not None:
                self._repeats.add(response.request, response.tokens, scores)
        self.count += len(answered)
        return answered

    def _suspicion(self, request: Request) -> float:
        contexts = self._contexts(request)
        return max((max(context.log_odds, context.lean) for context in contexts), default=-math.inf)

    def _contexts(self, request: Request) -> list[Context]:
        return [context for context in self._repeats.contexts(request) if context.expected]


def _first_steps(answered: Sequence[RequestResponse]) -> list[tuple[int, int]]:
    """A server may give only the whole batch's steps, with its first answer."""
    drafts = [e.completion.drafts for e in answered if e.completion and e.completion.drafts]
    return list(drafts[0]) if len(drafts) == 1 else [steps[0] for steps in drafts]
