"""Measuring the margin of a choice that logprobs do not show, as the bias that changes it."""

import math

from msgspec.structs import replace

from .._model.recording import OwnAnswer
from .._model.requests import UNMODELLED, Completion, Request, Tokens, fields_set
from .._model.scores import common_prefix, value_of
from .._model.side import Semantics
from .._oracles.gaps import own_scores
from .._oracles.rerun import penalty_factor
from .reference_engine import ReferenceEngine

# Finer where 16-bit noise and faults meet.
_BIASES = tuple(2.0 ** (n / 3) for n in (*range(-42, -9, 3), *range(-9, 6), *range(6, 15, 3)))


def bias_margin(
    engine: ReferenceEngine, request: Request, candidate: Tokens, reference: Completion
) -> float | None:
    """The largest bias for the candidate's token that leaves the reference unmoved.

    It is infinite if none moves it, and None if the reference takes no bias.
    """
    position = common_prefix(candidate, reference.tokens)
    token, wanted = candidate[position], reference.tokens[: position + 1]
    if _remembers_its_output(request, engine.identity.capabilities.semantics):
        # The bias then acts on earlier positions too, and can only make the margin look smaller.
        step = replace(request, max_tokens=max(position + 1, request.min_tokens))
    else:
        step = replace(request, prompt=request.prompt + wanted[:-1], max_tokens=1)
        wanted = wanted[-1:]
    bias, drift = request.logit_bias or {}, 0.0
    ladder = [replace(step, logit_bias=bias | {token: bias.get(token, 0) + n}) for n in _BIASES]
    for below, answer in zip((0.0, *_BIASES), engine.generate(ladder), strict=False):
        if not isinstance(answer, OwnAnswer):
            return None
        measured = answer.finished.completion
        if measured.tokens[: len(wanted)] != wanted:
            return max(below - drift, 0)
        if not below:
            # The measurement has noise of its own, and may even choose another expert.
            widened = _lead(measured, len(wanted) - 1, token) - _lead(reference, position, token)
            drift = penalty_factor(request) * widened if widened > 0 else 0.0
    return math.inf


def _lead(answer: Completion, position: int, token: int) -> float:
    """Of the emitted token over another, or NaN."""
    scores = own_scores(answer)
    if scores is None or (other := value_of(scores, position, token)) is None:
        return math.nan
    return float(scores.chosen[position]) - other


def _remembers_its_output(request: Request, semantics: Semantics) -> bool:
    """Whether the output so far would count otherwise as part of the prompt."""
    # vLLM's repetition penalty counts both alike, and SGLang's spares the prompt.
    alike = {"repetition_penalty", "lora"} - semantics.differs_from_vllm
    penalised = request.presence_penalty or request.frequency_penalty
    return bool(penalised or fields_set(request) & UNMODELLED - alike)
