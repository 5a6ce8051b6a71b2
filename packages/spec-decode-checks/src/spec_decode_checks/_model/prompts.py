"""The prompts that a user gave."""

from collections.abc import Sequence
from typing import NamedTuple

from .requests import Chat, Prompt, Tokens


class Given(NamedTuple):
    prompt: Prompt | Chat | Tokens
    # For an engine that has no chat template, or takes no tools.
    plainer: Prompt | None = None
    json_schema: str | None = None


class Encoded(NamedTuple):
    tokens: Tokens
    chat: Chat | None = None
    json_schema: str | None = None


class Prompts(NamedTuple):
    given: Sequence[Given] | None = None  # None: the built-in ones
    file: str | None = None
    arguments: tuple[str, ...] = ()  # with which a command reads the same from that file
    is_a_sample: bool = False  # and so may do without some
    notes: tuple[str, ...] = ()
