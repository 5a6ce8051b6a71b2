"""Sampled requests, until their tokens are plainly wrong or the budget is spent."""

import itertools
import random
from collections.abc import Iterator
from typing import Any

from .._model.kinds import Kind
from .._model.requests import TOP, Request
from .._model.scenario import Submit
from .._model.text_only import SHORT_OUTPUT
from .._oracles.e_value import EValue
from .._oracles.gaps import own_scores
from ._check import Check, Covered, Observed, Plan
from ._contexts import DRAW_LENGTH
from ._factory import RequestFactory
from ._focus import focus

# Each of these has rounds of its own.
SETTINGS: tuple[dict[str, Any], ...] = (
    {"temperature": 1.0},
    {"temperature": 0.8, "top_k": 5},
    {"temperature": 0.5},  # where a stray token stands out most
    {"temperature": 1.0, "top_p": 0.8},
    {"temperature": 1.3, "top_k": 12},
    {"temperature": 0.7, "top_k": 10, "top_p": 0.9},
)
# With these the best 20 logprobs say less, so they run only in the rounds that mix settings.
_MIXED_IN: tuple[dict[str, Any], ...] = (
    {"temperature": 1.2},
    {"temperature": 0.3},
    {"temperature": 0.6},
    {"temperature": 0.7, "top_p": 0.95},
)
_ROUNDS = (0, 1, "mixed", 2, 3, "silent", 4, 5)
# Requests and tokens in a round. The first pass over the rounds is small and is never cut short.
_FIRST_PASS, _LATER_PASSES = (9, 28), (28, 64)
# Seeded requests are short and come first, so that one step prefills them all: on a CPU, vLLM
# crashes on a seeded request in chunked prefill, with or without speculation.
_MOST_SEEDED, _SEEDED_PROMPT = 9, 12
# Of the budget. An engine that lacks seeds and top-k still gets a third.
_LEAST_SHARE = 0.25
# Other checks' sampled tokens are weighed too, and may stand in for this much.
_BORROWED_SHARE = 0.4
_FOCUSED_SHARE = 1 / 3
_TEXT_CONTEXTS, _TEXT_PROMPT, _TEXT_BATCH = 4, 96, 64
_FEWEST_PAIRS = 100


class Sampling(Check):
    name = "sampling"
    claims = frozenset({Kind.WRONG_DISTRIBUTION})
    parameters = frozenset({"temperature"})
    is_seeded = True
    works_on_text = True

    def plan(self, factory: RequestFactory) -> Plan[None]:
        """Stop early on the candidate's own logprobs: the reference is not running yet."""
        budget = factory.workload.sampled_tokens
        if factory.is_text:
            for batch in _short_draws(factory, int(_FOCUSED_SHARE * budget / SHORT_OUTPUT)):
                yield from self.ask(batch)
            budget -= int(_FOCUSED_SHARE * budget)
        # An n-gram draft is known from the text, so alternatives on it add up over all contexts.
        elif factory.capabilities.speculates and not factory.info.lookup_range:
            draws = int(_FOCUSED_SHARE * budget / DRAW_LENGTH)
            budget -= DRAW_LENGTH * (yield from focus(self.ask, factory, draws))
        if not factory.is_text:
            budget -= min(factory.sampled_tokens, int(_BORROWED_SHARE * budget))
        e_value, plain_fault, unanswered = EValue(factory.info), False, set()
        for number, batch in enumerate(rounds(factory, budget)):
            kind = number % len(_ROUNDS)
            if number >= len(_ROUNDS) and (plain_fault or e_value.alarm_at):
                return
            if kind in unanswered:
                continue
            answered = yield from self.ask(batch)
            sampled = [(e.request, e.completion) for e in answered if e.request.temperature > 0]
            if not sampled:
                unanswered.add(kind)
            for request, answer in sampled:
                if answer is not None and (own := own_scores(answer)) is not None:
                    plain_fault |= len(e_value.add(request, answer.tokens, own)) > 0

    def work(self, factory: RequestFactory) -> float:
        return 0.9 * factory.workload.sampled_tokens

    def rescores(self, request: Request) -> bool:
        return True

    def coverage(self, observed: Observed) -> Covered:
        if not any(result.response.request.temperature for result in observed.judged):
            return Covered("uncovered", "no sampled request was judged")
        if observed.capabilities.is_text_only:
            detail = f"{observed.run.paired:,} texts, each beside one of the reference's"
            if observed.run.paired < _FEWEST_PAIRS:
                return Covered("inconclusive", f"only {detail}: raise --sampled-tokens")
            return Covered("passed", detail)
        sampled = observed.run.sampled
        if not (sampled.reported.is_informed or sampled.unreported.is_informed):
            return Covered("unsupported", "too few logprobs to say what should be drawn")
        tokens = sum(len(r.response.tokens) for r in observed.judged if r.is_weighed)
        budget = observed.workload.sampled_tokens
        if tokens < _LEAST_SHARE * budget:
            return Covered("inconclusive", f"only {tokens:,} of {budget:,} tokens could be weighed")
        everything = sum(len(r.response.tokens) for r in observed.run.results if r.is_weighed)
        detail = f"{everything:,} tokens"
        detail += f", {everything - tokens:,} of them from other checks" * (everything > tokens)
        if (most := max((context.draws for context in sampled.contexts), default=0)) > 1:
            detail += f"; up to {most:,} draws at one context"
        return Covered("passed", detail)


def _short_draws(factory: RequestFactory, count: int) -> Iterator[list[Submit]]:
    """Without top_p, whose edge noise can move at one context for good."""
    chance = random.Random(f"short draws {factory.workload.seed}")
    texts = chance.sample(factory.continued, min(len(factory.continued), _TEXT_CONTEXTS))
    requests = [factory.request(t[-_TEXT_PROMPT:], SHORT_OUTPUT, temperature=1.0) for t in texts]
    draws = itertools.islice(itertools.cycle(map(Submit, requests)), count)
    while batch := list(itertools.islice(draws, _TEXT_BATCH)):
        yield batch


def rounds(factory: RequestFactory, remaining: int) -> Iterator[list[Submit]]:
    """Rounds of one setting, of all settings with greedy requests, and without logprobs."""
    chance = random.Random(factory.workload.seed)
    pairs = zip(factory.continued, itertools.cycle(factory.prompts))
    prompts = [prompt for pair in pairs for prompt in pair]
    prompts = [prompt for prompt in prompts if len(prompt) + 8 < factory.limit]
    for number, kind in enumerate(itertools.cycle(_ROUNDS)):
        is_first_pass = number < len(_ROUNDS)
        if remaining <= 0 and not is_first_pass:
            return
        size, length = _FIRST_PASS if is_first_pass else _LATER_PASSES
        settings = [SETTINGS[kind]] if isinstance(kind, int) else [*SETTINGS, *_MIXED_IN, {}]
        chance.shuffle(settings)
        batch = []
        for index, fields in zip(range(size), itertools.cycle(settings)):
            if remaining <= 0 and not is_first_pass:
                break
            seeded = index < min(size // 2, _MOST_SEEDED)
            prompt = chance.choice(prompts)
            request = factory.request(
                prompt[-_SEEDED_PROMPT:] if seeded else prompt,
                length - chance.randrange(4),
                seed=chance.getrandbits(31) if seeded else None,
                logprobs=None if kind == "silent" else TOP,
                **fields,
            )
            remaining -= (request.max_tokens or 0) if fields else 0
            batch.append(Submit(request))
        yield batch


CHECKS = (Sampling(),)
