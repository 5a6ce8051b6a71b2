"""Batches for the greedy, logprobs, sampling and token-budget checks."""

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any, get_args

from .._engine import TOP, EngineInfo, LogprobsMode, TokenBudget, Tokens
from .._lookup import draft_length
from .._options import Effort
from .._recording import Case
from .material import Material, fitted

_BATCH = 32
_LONGEST_CHUNKED_PROMPT = 400
_MOST_SEQUENCES = 256

# Without top-k, only temperature 1 lets top-p be worked out from the best 20 logprobs.
_SETTINGS: tuple[dict[str, Any], ...] = (
    {"temperature": 1.0},
    {"temperature": 0.8, "top_k": 5},
    {"temperature": 0.6},
    {"temperature": 1.0, "top_p": 0.8},
    {"temperature": 1.3, "top_k": 12},
    {"temperature": 0.7, "top_k": 10, "top_p": 0.9},
)
_ROUNDS = (0, 1, "mixed", 2, 3, "silent", 4, 5)
# Requests and tokens in a round. The first pass over the rounds is small and is never cut short.
_FIRST_PASS, _LATER_PASSES = (8, 32), (28, 64)
FIRST_PASS_ROUNDS = len(_ROUNDS)
# Seeded requests are short and come first, so that one step prefills them all: on a CPU, vLLM
# crashes on a seeded request in chunked prefill, with or without speculation.
_MOST_SEEDED, _SEEDED_PROMPT = 9, 12


def baseline_batches(
    info: EngineInfo, effort: Effort, prompts: Sequence[Tokens]
) -> Iterator[list[Case]]:
    for start in range(0, len(prompts), _BATCH):
        yield [
            Case("greedy", fitted(info, prompt, effort.greedy_tokens, logprobs=TOP), rescore=True)
            for prompt in prompts[start : start + _BATCH]
        ]


def chunked_prompts(material: Material) -> list[Tokens]:
    length = min(_LONGEST_CHUNKED_PROMPT, material.info.max_model_len - 24)
    return [
        material.filler(length - 7 * n, start=3 + 11 * n) for n in range(material.effort.repeats)
    ]


def logprobs_batches(material: Material) -> Iterator[list[Case]]:
    # Continued prompts draft at once and bare ones seldom do, so draft lengths differ in a step.
    pairs = zip(material.continued, material.prompts, strict=False)
    short = [prompt for pair in pairs for prompt in pair][: 2 * material.effort.repeats + 2]
    length = material.effort.greedy_tokens // 2
    tops = itertools.cycle((TOP, 5, None, 1, TOP))
    # The long prompts come last, so that their chunks share steps with the others' drafts.
    yield [
        Case("logprobs", material.request(prompt, length, logprobs=next(tops)), rescore=True)
        for prompt in (*short, *chunked_prompts(material))
    ]
    variants: tuple[dict[str, Any], ...] = (
        {},
        {"presence_penalty": -0.5},
        {"frequency_penalty": 0.1},
        {"temperature": 0.7},
    )
    for mode in get_args(LogprobsMode)[1:]:
        yield [
            Case(
                "logprobs",
                material.request(prompt, length, logprobs=TOP, logprobs_mode=mode, **fields),
                rescore="temperature" in fields,
            )
            for index, prompt in enumerate(material.continued[: 4 * (material.effort.repeats // 2)])
            for fields in (variants[index % len(variants)],)
        ]


def sampling_batches(material: Material) -> Iterator[list[Case]]:
    """Rounds of one setting, of all settings with greedy requests, and without logprobs."""
    chance = random.Random(material.effort.seed)
    pairs = zip(material.continued, itertools.cycle(material.prompts))
    prompts = [prompt for pair in pairs for prompt in pair]
    prompts = [prompt for prompt in prompts if len(prompt) + 8 < material.info.max_model_len]
    remaining = material.effort.sampled_tokens
    for number, kind in enumerate(itertools.cycle(_ROUNDS)):
        if remaining <= 0 and number >= FIRST_PASS_ROUNDS:
            return
        size, length = _FIRST_PASS if number < FIRST_PASS_ROUNDS else _LATER_PASSES
        settings = [_SETTINGS[kind]] if isinstance(kind, int) else [*_SETTINGS, {}]
        chance.shuffle(settings)
        batch = []
        for index, fields in zip(range(size), itertools.cycle(settings)):
            if remaining <= 0 and number >= FIRST_PASS_ROUNDS:
                break
            seeded = index < min(size // 2, _MOST_SEEDED)
            prompt = chance.choice(prompts)
            request = material.request(
                prompt[-_SEEDED_PROMPT:] if seeded else prompt,
                length - chance.randrange(4),
                seed=chance.getrandbits(31) if seeded else None,
                logprobs=None if kind == "silent" else TOP,
                **fields,
            )
            remaining -= (request.max_tokens or 0) if fields else 0
            batch.append(Case("sampling", request, rescore=True))
        yield batch


def full_batch(material: Material, budget: TokenBudget) -> list[Case]:
    """More requests with drafts than one step's token budget has room to verify."""
    block = draft_length(material.info) + 1
    count = min(budget.max_sequences, 2 * budget.scheduler_tokens // block, _MOST_SEQUENCES)
    # Short and repetitive: the last prefill must be over while the first request still drafts.
    phrases = [w.prompt[-2:] + w.expected[: w.block + 1] for w in material.windows[:4]]
    prompts = [2 * phrase + phrase[:2] for phrase in phrases or [material.filler(6)]]
    length = (10 if material.effort.quick else 16) * block
    return [
        Case("token-budget", material.request(prompts[n % len(prompts)], length, logprobs=5))
        for n in range(max(count, 1))
    ]
