"""Parameters that change which token is chosen."""

import itertools
import re
from collections.abc import Iterator, Sequence

from .._model.parameters import Spot
from .._model.requests import Completion
from .._model.scenario import Submit
from .._oracles.rerun import largest_flip
from ._boundary import BOUNDARY_TOP, AimedCheck
from ._check import Covered, Observed
from ._material import Fields, Material
from ._steering import as_regex

_PENALTIES: tuple[Fields, ...] = (
    # A negative penalty favours what was just emitted, which shows whether the block counts.
    {"presence_penalty": -2.0},
    {"frequency_penalty": 0.4},
    {"repetition_penalty": 1.2},
    {"frequency_penalty": -0.7},
    {"presence_penalty": 2.0},
    {"repetition_penalty": 0.85},
    {"presence_penalty": 0.3, "frequency_penalty": 1.0},
    {"presence_penalty": -2.0, "frequency_penalty": -2.0},
    {"presence_penalty": 2.0, "frequency_penalty": 2.0},
    {"repetition_penalty": 2.0},
)
# A presence penalty is at most 2, and the token that it overturns had some lead.
_WIDEST_MARGIN = 1.5
_STRONG = (-2.0, 2.0, -1.0, 1.0)
_SHORT_OUTPUT = 8


class Penalties(AimedCheck):
    def __init__(self) -> None:
        names = "presence_penalty", "frequency_penalty", "repetition_penalty"
        super().__init__("penalties", _penalties, *names)
        self.aims.append(_repetition)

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

    def coverage(self, observed: Observed) -> Covered:
        covered, noise, judged = super().coverage(observed), observed.run.noise, observed.judged
        are_clear = [
            effect > largest_flip(judgement.exchange.request, noise)
            for judgement in judged
            if (effect := judgement.reference.effect) is not None
        ]
        # The candidate's own logprobs would show a penalty of any size.
        is_blind = noise.by_kind and not any(j.comparison for j in judged if j.exchange.tokens[2:])
        if are_clear and not any(are_clear):
            hidden = "repetition"
        elif is_blind and noise.tolerance >= _WIDEST_MARGIN:
            hidden = "presence"
        else:
            return covered
        advice = f"noise could hide a {hidden} penalty that is ignored: use a finer dtype"
        return Covered("inconclusive", f"{covered.detail}; {advice}")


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


def _repetition(spot: Spot) -> list[Fields]:
    """An unseen token wins by tens of nats, unless the penalty multiplies the seen ones' bias."""
    seen = set(spot.prompt)
    unseen = next((token for token in range(max(seen), 0, -1) if token not in seen), None)
    if unseen is None or not seen.issuperset(spot.earlier):
        return []
    bias = dict.fromkeys(sorted(seen & {*spot.earlier, spot.token}), 40.0) | {unseen: 80.0}
    return [{"repetition_penalty": 0.25, "logit_bias": bias}]


def _allowed_tokens(spot: Spot) -> list[Fields]:
    allowed = {*spot.earlier, *spot.prompt[-64:]} - {spot.token}
    return [{"allowed_token_ids": tuple(sorted(allowed))}] if spot.is_new and allowed else []


def _bad_words(spot: Spot) -> list[Fields]:
    return [{"bad_words": (text,)} for text in spot.new_texts()]


def _logit_bias(spot: Spot) -> list[Fields]:
    return [{"logit_bias": {spot.token: -100.0}}] if spot.is_new else []


def _structured_output(spot: Spot) -> list[Fields]:
    # A grammar cannot spell a special token, or half a character.
    text = spot.earlier_text.replace("\n", " ")
    if not (text.isascii() and text.isprintable()) or re.search(r"<\S+>", text):
        return []
    ending = "[a-z]{2}" if spot.text[:1].isdigit() else "[0-9]{2}"
    return [{"regex": as_regex(spot.earlier_text) + ending, "ignore_eos": False}]


CHECKS = (
    Penalties(),
    AimedCheck("allowed-tokens", _allowed_tokens, "allowed_token_ids"),
    AimedCheck("bad-words", _bad_words, "bad_words"),
    AimedCheck("logit-bias", _logit_bias, "logit_bias"),
    AimedCheck("structured-output", _structured_output, "regex", "json_schema"),
)
