"""A value for each parameter that makes it bite at a spot."""

import re
from collections.abc import Callable

from .._model.requests import TOP
from ._boundary import Spot


def as_regex(text: str) -> str | None:
    """None for a special token or half a character, which a grammar cannot spell."""
    literal = text.replace("\n", " ")
    if not (literal.isascii() and literal.isprintable()) or re.search(r"<\S+>", literal):
        return None
    return re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", text).replace("\n", r"\n")


def _without_a_letter(spot: Spot) -> str:
    """A grammar that no other parameter can leave without a token."""
    letter = ord(next((c for c in spot.text if "b" <= c <= "y"), "e"))
    return rf"[\n -{chr(letter - 1)}{chr(letter + 1)}-~]*"


_Aim = Callable[[Spot], object]
# What each parameter is set to. Those of a later stage are aimed at the earlier stages' output.
GENERAL: dict[str, _Aim] = {
    "temperature": lambda _: 0.9,
    "top_k": lambda _: 4,
    "top_p": lambda _: 0.6,
    "min_p": lambda _: 0.3,
    "seed": lambda _: 0,
    "n": lambda _: 2,
    "logprobs": lambda _: TOP,
    "prompt_logprobs": lambda _: 3,
    "stream": lambda _: True,
    "ignore_eos": lambda _: True,
    "presence_penalty": lambda _: -1.8,
    "frequency_penalty": lambda _: 1.9,
    "repetition_penalty": lambda _: 1.3,
    "allowed_token_ids": lambda spot: tuple(sorted({*spot.earlier, *spot.prompt} - {spot.token})),
    "regex": _without_a_letter,
}
BANS: dict[str, _Aim] = {
    "logit_bias": lambda spot: {spot.token: -20.0},
    "bad_words": lambda spot: (*spot.new_texts(), spot.text if spot.text.strip() else " the")[:1],
}
ENDINGS: dict[str, _Aim] = {
    "min_tokens": lambda spot: len(spot.earlier) + 1,
    "stop_token_ids": lambda spot: (spot.token,),
    "stop": lambda spot: (*spot.new_texts(), spot.text or ".")[:1],
}
AIMS = GENERAL | BANS | ENDINGS
