"""For an engine that shows only text. Its prompts and answers hold one token for each character."""

import zlib
from collections.abc import Iterable

import msgspec

from .requests import IN_THE_PROTOCOL, Request, Tokens, fields_set

CHARACTERS = 0x110000
# Up to this many tokens, many outputs share their prompt, and are weighed apart from the others.
SHORT_OUTPUT = 5


class TextToken(msgspec.Struct, frozen=True, array_like=True):
    """One of the engine's own tokens, and the likeliest in its place."""

    text: str
    logprob: float | None
    top: dict[str, float]


class TokenizedText(msgspec.Struct, frozen=True, omit_defaults=True):
    """What an answer tells of the engine's own tokens."""

    prompt_length: int | None = None
    length: int | None = None
    pieces: tuple[TextToken, ...] = ()


class Odds(msgspec.Struct, frozen=True):
    """How far the reference puts the candidate's choice behind its own, in nats."""

    least: float
    likely: float  # infinite if unknown


def as_tokens(text: str) -> Tokens:
    return tuple(map(ord, text))


def as_text(tokens: Iterable[int]) -> str:
    return "".join(map(chr, tokens))


def id_of(piece: str) -> int:
    """Equal on both sides, and that of no character."""
    return CHARACTERS + zlib.crc32(piece.encode(errors="replace")) % 2**30


def beyond_the_protocol(request: Request) -> list[str]:
    """`ignore_eos` is not sent, and no answer in text is held to it."""
    endless = ["max_tokens=None"] * (request.max_tokens is None)
    return [*sorted(fields_set(request) - IN_THE_PROTOCOL - {"ignore_eos"}), *endless]
