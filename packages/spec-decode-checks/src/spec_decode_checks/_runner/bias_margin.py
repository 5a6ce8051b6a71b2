"""Measuring the margin of a choice that logprobs do not show, as the bias that changes it."""

import math

import msgspec

from .._model.recording import OwnAnswer
from .._model.requests import UNMODELLED, Request, Tokens, fields_set
from .._model.scores import common_prefix
from .._model.side import Semantics
from .reference_engine import ReferenceEngine

# Finer where 16-bit noise and faults meet.
_BIASES = tuple(2.0 ** (n / 3) for n in (*range(-42, -9, 3), *range(-9, 6), *range(6, 15, 3)))


def bias_margin(
    engine: ReferenceEngine, request: Request, candidate: Tokens, reference: Tokens
) -> float | None:
    """The largest bias for the candidate's token that leaves the reference unmoved.

    It is infinite if none moves it, and None if the reference takes no bias.
    """
    replace, position = msgspec.structs.replace, common_prefix(candidate, reference)
    token, wanted = candidate[position], reference[: position + 1]
    if _remembers_its_output(request, engine.identity.capabilities.semantics):
        # The bias then acts on earlier positions too, and can only make the margin look smaller.
        step = replace(request, max_tokens=max(position + 1, request.min_tokens), logprobs=None)
    else:
        step = replace(
            request, prompt=request.prompt + reference[:position], max_tokens=1, logprobs=None
        )
        wanted = wanted[position:]
    bias = request.logit_bias or {}
    ladder = [replace(step, logit_bias=bias | {token: bias.get(token, 0) + n}) for n in _BIASES]
    for below, answer in zip((0.0, *_BIASES), engine.generate(ladder), strict=False):
        if not isinstance(answer, OwnAnswer):
            return None
        if answer.finished.completion.tokens[: len(wanted)] != wanted:
            return below
    return math.inf


def _remembers_its_output(request: Request, semantics: Semantics) -> bool:
    """Whether the output so far would count otherwise as part of the prompt."""
    # vLLM's repetition penalty counts both alike, and SGLang's spares the prompt.
    alike = {"repetition_penalty", "lora"} - semantics.differs_from_vllm
    penalised = request.presence_penalty or request.frequency_penalty
    return bool(penalised or fields_set(request) & UNMODELLED - alike)
