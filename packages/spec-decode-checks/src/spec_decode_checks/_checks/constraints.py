"""Parameters that change which token is chosen."""

import itertools
import re
from collections.abc import Iterator, Sequence

from .._model.parameters import Boundary
from .._model.requests import Completion
from .._model.scenario import Submit
from .._oracles.rerun import largest_flip
from ._boundary import BOUNDARY_TOP, TargetedCheck
from ._check import Covered, Observed
from ._factory import Fields, RequestFactory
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


class Penalties(TargetedCheck):
    def __init__(self) -> None:
        names = "presence_penalty", "frequency_penalty", "repetition_penalty"
        super().__init__("penalties", _penalties, *names)
        self.targets.append(_repetition)

    def untargeted(self, factory: RequestFactory) -> list[Submit]:
        """Penalties of each kind and sign, which run through several blocks."""
        settings = _PENALTIES * 2 * factory.workload.repeats
        common = {"logprobs": BOUNDARY_TOP} | factory.stepwise
        length = 12 if factory.is_text else 24
        batch = [
            Submit(factory.request(accepted.prompt, length, **common, **fields))
            for fields, accepted in zip(
                settings, itertools.cycle(factory.accepted_blocks), strict=False
            )
        ]
        if factory.is_text or factory.stepwise:
            batch += _from_many_starts(factory, common)
        return batch

    def takes_effect_at(self, submit: Submit, rerun: Completion) -> Sequence[int]:
        """A penalty acts at every position."""
        request = submit.request
        added = request.presence_penalty or request.frequency_penalty
        return range(len(rerun.tokens) + 1) if added or request.repetition_penalty != 1 else ()

    def coverage(self, observed: Observed) -> Covered:
        covered, noise, judged = super().coverage(observed), observed.run.noise, observed.judged
        are_clear = [
            effect > largest_flip(result.response.request, noise)
            for result in judged
            if (effect := result.reference.effect) is not None
        ]
        # The candidate's own logprobs would show a penalty of any size.
        is_blind = noise.by_kind and not any(r.comparison for r in judged if r.response.tokens[2:])
        if are_clear and not any(are_clear):
            hidden = "repetition"
        elif is_blind and noise.tolerance >= _WIDEST_MARGIN:
            hidden = "presence"
        else:
            return covered
        advice = f"noise could hide a {hidden} penalty that is ignored: use a finer dtype"
        return Covered("inconclusive", f"{covered.detail}; {advice}")


def _from_many_starts(factory: RequestFactory, common: Fields) -> Iterator[Submit]:
    """For engines without `allowed_token_ids`, at which only chance can aim."""
    texts = factory.continued
    for number in range(32 * factory.workload.repeats):
        turn, text = number // len(texts), texts[number % len(texts)]
        prompt = text[: max(len(text) - 3 * turn, 1)]
        penalty = _STRONG[turn % len(_STRONG)]
        fields = common | {"presence_penalty": penalty, "frequency_penalty": penalty}
        yield Submit(factory.request(prompt, _SHORT_OUTPUT, **fields))


def _penalties(boundary: Boundary) -> list[Fields]:
    """Allow only what was just emitted: the choice then turns on which of those tokens count."""
    if len(boundary.earlier) < 2 or len(set(boundary.earlier)) < len(boundary.earlier):
        return []
    allowed = tuple(sorted(boundary.earlier))
    return [{"presence_penalty": 2.0, "frequency_penalty": 2.0, "allowed_token_ids": allowed}]


def _repetition(boundary: Boundary) -> list[Fields]:
    """An unseen token wins by tens of nats, unless the penalty multiplies the seen ones' bias."""
    seen = set(boundary.prompt)
    unseen = next((token for token in range(max(seen), 0, -1) if token not in seen), None)
    if unseen is None or not seen.issuperset(boundary.earlier):
        return []
    bias = dict.fromkeys(sorted(seen & {*boundary.earlier, boundary.token}), 40.0) | {unseen: 80.0}
    return [{"repetition_penalty": 0.25, "logit_bias": bias}]


def _allowed_tokens(boundary: Boundary) -> list[Fields]:
    allowed = {*boundary.earlier, *boundary.prompt[-64:]} - {boundary.token}
    return [{"allowed_token_ids": tuple(sorted(allowed))}] if boundary.is_new and allowed else []


def _bad_words(boundary: Boundary) -> list[Fields]:
    return [{"bad_words": (text,)} for text in boundary.new_texts()]


def _logit_bias(boundary: Boundary) -> list[Fields]:
    return [{"logit_bias": {boundary.token: -100.0}}] if boundary.is_new else []


def _structured_output(boundary: Boundary) -> list[Fields]:
    # A grammar cannot spell a special token, or half a character.
    text = boundary.earlier_text.replace("\n", " ")
    if not (text.isascii() and text.isprintable()) or re.search(r"<\S+>", text):
        return []
    ending = "[a-z]{2}" if boundary.text[:1].isdigit() else "[0-9]{2}"
    return [{"regex": as_regex(boundary.earlier_text) + ending, "ignore_eos": False}]


CHECKS = (
    Penalties(),
    TargetedCheck("allowed-tokens", _allowed_tokens, "allowed_token_ids"),
    TargetedCheck("bad-words", _bad_words, "bad_words"),
    TargetedCheck("logit-bias", _logit_bias, "logit_bias"),
    TargetedCheck("structured-output", _structured_output, "regex", "json_schema"),
)
