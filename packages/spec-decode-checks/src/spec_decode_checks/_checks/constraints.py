"""Parameters that change which token is chosen."""

import itertools
from collections.abc import Iterator, Sequence

from .._model.requests import Completion
from .._model.scenario import Submit
from ._boundary import BOUNDARY_TOP, AimedCheck, Spot
from ._material import Fields, Material
from ._parameters import as_regex

_PENALTIES: tuple[Fields, ...] = (
    # A negative penalty favours what was just emitted, which shows whether the block counts.
    {"presence_penalty": -1.5},
    {"frequency_penalty": 0.4},
    {"repetition_penalty": 1.2},
    {"frequency_penalty": -0.7},
    {"presence_penalty": 1.5},
    {"repetition_penalty": 0.85},
    {"presence_penalty": 0.3, "frequency_penalty": 1.0},
)
_STRONG = (-2.0, 2.0, -1.0, 1.0)
_SHORT_OUTPUT = 8


class Penalties(AimedCheck):
    def unaimed(self, material: Material) -> list[Submit]:
        """Penalties of each kind and sign, which run through several blocks."""
        settings = _PENALTIES * 2 * material.effort.repeats
        common = {"logprobs": BOUNDARY_TOP} | material.stepwise
        length = 12 if material.is_text else 24
        batch = [
            Submit(material.request(window.prompt, length, **common, **fields))
            for fields, window in zip(settings, itertools.cycle(material.windows), strict=False)
        ]
        if material.is_text or material.stepwise:
            batch += _from_many_starts(material, common)
        return batch

    def bites(self, submit: Submit, rerun: Completion) -> Sequence[int]:
        """A penalty acts at every position."""
        request = submit.request
        added = request.presence_penalty or request.frequency_penalty
        return range(len(rerun.tokens) + 1) if added or request.repetition_penalty != 1 else ()


def _from_many_starts(material: Material, common: Fields) -> Iterator[Submit]:
    """For engines without `allowed_token_ids`, at which only chance can aim."""
    texts = material.continued
    for number in range(32 * material.effort.repeats):
        turn, text = number // len(texts), texts[number % len(texts)]
        prompt = text[: max(len(text) - 3 * turn, 1)]
        penalty = _STRONG[turn % len(_STRONG)]
        fields = common | {"presence_penalty": penalty, "frequency_penalty": penalty}
        yield Submit(material.request(prompt, _SHORT_OUTPUT, **fields))


def _penalties(spot: Spot) -> list[Fields]:
    """Allow only what was just emitted: the choice then turns on which of those tokens count."""
    if len(spot.earlier) < 2 or len(set(spot.earlier)) < len(spot.earlier):
        return []
    allowed = tuple(sorted(spot.earlier))
    return [{"presence_penalty": 2.0, "frequency_penalty": 2.0, "allowed_token_ids": allowed}]


def _allowed_tokens(spot: Spot) -> list[Fields]:
    allowed = {*spot.earlier, *spot.prompt[-64:]} - {spot.token}
    return [{"allowed_token_ids": tuple(sorted(allowed))}] if spot.is_new and allowed else []


def _bad_words(spot: Spot) -> list[Fields]:
    return [{"bad_words": (text,)} for text in spot.new_texts()]


def _logit_bias(spot: Spot) -> list[Fields]:
    return [{"logit_bias": {spot.token: -100.0}}] if spot.is_new else []


def _structured_output(spot: Spot) -> list[Fields]:
    if (escaped := as_regex(spot.earlier_text)) is None:
        return []
    ending = "[a-z]{2}" if spot.text[:1].isdigit() else "[0-9]{2}"
    return [{"regex": escaped + ending, "ignore_eos": False}]


PLACE = 30
CHECKS = (
    Penalties(
        "penalties", _penalties, "presence_penalty", "frequency_penalty", "repetition_penalty"
    ),
    AimedCheck("allowed-tokens", _allowed_tokens, "allowed_token_ids"),
    AimedCheck("bad-words", _bad_words, "bad_words"),
    AimedCheck("logit-bias", _logit_bias, "logit_bias"),
    AimedCheck("structured-output", _structured_output, "regex", "json_schema"),
)
