"""How firmly a repetition penalty decided a token. Logprobs cannot show that, so it is measured."""

from collections.abc import Sequence

from msgspec.structs import replace

from .._model.requests import Completion, Request
from .._model.scores import common_prefix
from .._model.side import Identity
from .._model.traits import SHOWING, parameters_of
from .._oracles.gaps import own_scores
from .._oracles.lookup import offsets_of
from .._oracles.noise import Noise
from .._oracles.rerun import largest_flip, penalty_factor
from .answers import Pending
from .bias_margin import bias_margin
from .reference_engine import ReferenceEngine

_MOST_TRIES = 8


def measure_effects(
    engine: ReferenceEngine, asked: Sequence[Pending], candidate: Identity, noise: Noise
) -> None:
    """Until one is found that noise could not have hidden, had the candidate ignored it."""
    penalised = [item for item in asked if _is_only_penalised(item[0].request)]
    tries = 0
    for response, answer in sorted(penalised, key=lambda item: -penalty_factor(item[0].request)):
        if response.completion is None or answer.rerun is None:
            continue
        request = replace(answer.rerun.request, stream=False)
        of_reference = answer.rerun.finished.completion
        offsets = offsets_of(request.prompt, response.completion, candidate.info)
        agreed = common_prefix(response.tokens, of_reference.tokens)
        for position, alternative in enumerate(
            _alternatives(request, of_reference)[: min(agreed, len(offsets))]
        ):
            is_drafted = offsets[position] or not candidate.capabilities.speculates
            if is_drafted and alternative not in of_reference.tokens[: position + 1]:
                unpenalised = (*of_reference.tokens[:position], alternative)
                answer.effect = bias_margin(engine, request, unpenalised, of_reference)
                tries += 1
                break
        if (answer.effect or 0) > largest_flip(request, noise) or tries == _MOST_TRIES:
            return


def _is_only_penalised(request: Request) -> bool:
    return parameters_of(request) - SHOWING - {"stream", "logit_bias"} == {"repetition_penalty"}


def _alternatives(request: Request, answer: Completion) -> list[int]:
    """What would win at each position without the penalty."""
    if bias := request.logit_bias:
        return [max(bias, key=bias.__getitem__)] * len(answer.tokens)
    scores = own_scores(answer)
    return [] if scores is None else scores.ids[:, 0].tolist()
