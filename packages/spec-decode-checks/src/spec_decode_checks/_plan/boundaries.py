"""Requests whose parameter bites at a chosen offset of an accepted block."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from .._engine import Completion, Request, Tokens
from .._recording import Case, Trial
from .material import Material, Window

Decode = Callable[[Sequence[Tokens]], list[str]]
Fields = dict[str, Any]

_TOP = 10
# Beyond this, the prefills that reach the end of the context cost more than all other checks.
LONGEST_FILLED_CONTEXT = 8192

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


class _Spot(NamedTuple):
    """One expected token, and what precedes it."""

    earlier: Tokens
    token: int
    earlier_text: str
    text: str
    pair_text: str  # of the token before it and itself
    prompt: Tokens

    @property
    def is_new(self) -> bool:
        return self.token not in self.earlier

    def new_texts(self) -> list[str]:
        texts = dict.fromkeys((self.text, self.pair_text))
        return [t for t in texts if t.strip() and t.isascii() and t not in self.earlier_text]


def _max_tokens(spot: _Spot) -> list[Fields]:
    return [{"max_tokens": len(spot.earlier) + 1}]


def _stop_tokens(spot: _Spot) -> list[Fields]:
    return [{"stop_token_ids": (spot.token,)}] if spot.is_new else []


def _stop_strings(spot: _Spot) -> list[Fields]:
    return [{"stop": (text,)} for text in spot.new_texts()]


def _min_tokens(spot: _Spot) -> list[Fields]:
    """Once with the stop just allowed, and once with it just forbidden."""
    position = len(spot.earlier)
    return [
        stop | {"min_tokens": n} for stop in _stop_tokens(spot) for n in (position, position + 1)
    ]


def _bad_words(spot: _Spot) -> list[Fields]:
    return [{"bad_words": (text,)} for text in spot.new_texts()]


def _logit_bias(spot: _Spot) -> list[Fields]:
    return [{"logit_bias": {spot.token: -100.0}}] if spot.is_new else []


def _penalties(spot: _Spot) -> list[Fields]:
    """Allow only what was just emitted: the choice then turns on which of those tokens count."""
    if len(spot.earlier) < 2 or len(set(spot.earlier)) < len(spot.earlier):
        return []
    allowed = tuple(sorted(spot.earlier))
    return [{"presence_penalty": 2.0, "frequency_penalty": 2.0, "allowed_token_ids": allowed}]


def _allowed_tokens(spot: _Spot) -> list[Fields]:
    allowed = {*spot.earlier, *spot.prompt[-64:]} - {spot.token}
    return [{"allowed_token_ids": tuple(sorted(allowed))}] if spot.is_new and allowed else []


def _structured_output(spot: _Spot) -> list[Fields]:
    literal = spot.earlier_text.replace("\n", " ")
    if not (literal.isascii() and literal.isprintable()) or re.search(r"<\S+>", literal):
        return []  # a grammar cannot spell a special token or half a character
    escaped = re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", spot.earlier_text).replace("\n", r"\n")
    ending = "[a-z]{2}" if spot.text[:1].isdigit() else "[0-9]{2}"
    return [{"regex": escaped + ending, "ignore_eos": False}]


_BOUNDARIES: dict[str, Callable[[_Spot], list[Fields]]] = {
    "penalties": _penalties,
    "allowed-tokens": _allowed_tokens,
    "bad-words": _bad_words,
    "logit-bias": _logit_bias,
    "structured-output": _structured_output,
    "stop-tokens": _stop_tokens,
    "stop-strings": _stop_strings,
    "max-tokens": _max_tokens,
    "min-tokens": _min_tokens,
}


def boundary_batch(check: str, material: Material, decode: Decode) -> list[Case]:
    cases = _unaimed_penalties(material) if check == "penalties" else []
    for offset in range(material.longest_block):
        aimed = (
            (window, variants)
            for window, spot in _spots(material, offset, decode)
            if (variants := _BOUNDARIES[check](spot))
        )
        for window, variants in itertools.islice(aimed, material.effort.repeats):
            length = material.lead + window.block + 2
            for fields in variants:
                fields = {"max_tokens": length, "logprobs": _TOP} | fields
                cases.append(
                    Case(check, material.request(window.prompt, **fields), window.expected)
                )
    # Plain neighbours show a parameter that leaks from one request to another.
    neighbours = (
        material.windows[: material.effort.repeats] if cases and check != "max-tokens" else []
    )
    for number, window in enumerate(neighbours):
        plain = material.request(window.prompt, 2 * window.block + 2, logprobs=_TOP)
        cases.insert(3 * number, Case(check, plain, window.expected))
    return cases


def _spots(material: Material, offset: int, decode: Decode) -> Iterator[tuple[Window, _Spot]]:
    position = material.lead + offset
    for window in material.windows:
        if window.block > offset:
            earlier, token = window.expected[:position], window.expected[position]
            texts = decode([earlier, (token,), (*earlier[-1:], token)])
            yield window, _Spot(earlier, token, texts[0], texts[1], texts[2], window.prompt)


def _unaimed_penalties(material: Material) -> list[Case]:
    """Penalties of each kind and sign, which run through several blocks."""
    windows = itertools.cycle(material.windows)
    return [
        Case("penalties", material.request(window.prompt, 24, logprobs=_TOP, **fields))
        for fields, window in zip(_PENALTIES * 2 * material.effort.repeats, windows, strict=False)
    ]


def context_end_cases(material: Material) -> list[Case]:
    """Send each alone: one sequence at the end of its context stops a whole batch's drafts."""
    context = material.info.max_model_len
    if context > LONGEST_FILLED_CONTEXT:
        return []
    cases = []
    for offset in range(material.longest_block):
        length = context - material.lead - offset - 1
        for window in material.windows[: material.effort.repeats]:
            # The prompt opens the text too, since a drafter copies from the earliest match.
            padding = (window.prompt + material.filler(length))[
                : max(length - len(window.prompt), 0)
            ]
            prompt = (padding + window.prompt)[-length:]
            request = Request(prompt=prompt, max_tokens=None, logprobs=_TOP, ignore_eos=True)
            cases.append(Case("max-model-len", request))
    return cases


def natural_endings_batch(material: Material) -> list[Case]:
    length = material.effort.greedy_tokens
    return [
        Case("eos", material.request(prompt, length, logprobs=_TOP, ignore_eos=False))
        for prompt in material.prompts[:32]
    ]


def eos_batch(material: Material, natural_endings: Sequence[Trial]) -> list[Case]:
    """Cut each text that ended short of its EOS, once as it is and once after a copy of itself."""
    ended = [
        (trial.case.request.prompt, answer.tokens)
        for trial in natural_endings
        if isinstance(answer := trial.answer, Completion) and answer.finish_reason == "stop"
    ]
    ended.sort(key=lambda pair: -len(pair[1]))
    cases = []
    for offset in range(material.longest_block):
        for prompt, tokens in ended[: material.effort.repeats]:
            whole = prompt + tokens
            cut = whole[: max(len(whole) - material.lead - offset - 1, 1)]
            length = material.lead + material.longest_block + 4
            for start in (cut, whole[-material.longest_block - 8 :] + cut):
                request = material.request(start, length, logprobs=_TOP, ignore_eos=False)
                cases.append(Case("eos", request))
    return cases
