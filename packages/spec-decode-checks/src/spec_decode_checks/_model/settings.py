"""An engine's settings that `explore` varies. Each engine's folder may list its own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from .side import Identity, Side

# By name, the values that were drawn.
Drawn = dict[str, Any]
SPECULATIVE = "speculative_config."


class Setting(NamedTuple):
    values: tuple[Any, ...]
    chance: float = 0.12
    checks: tuple[str, ...] = ()  # those most likely to meet it, which then come first
    applies: Callable[[Identity], object] = bool
    overrides: bool = False  # it is varied even where the user gave a value


class Started(NamedTuple):
    """How the two sides were started when a failure was met."""

    drawn: Drawn
    candidate: Side
    reference: Side | None
    identity: Identity | None  # the candidate's


def is_given(side: Side, name: str) -> bool:
    is_speculative = name.startswith(SPECULATIVE)
    given = (side.speculative_config or {}) if is_speculative else side.kwargs
    return name.removeprefix(SPECULATIVE) in given


def with_settings(side: Side, drawn: Drawn) -> Side:
    own = {name: value for name, value in drawn.items() if not name.startswith(SPECULATIVE)}
    of_drafts = {name.removeprefix(SPECULATIVE): drawn[name] for name in drawn if name not in own}
    config = side.speculative_config and side.speculative_config | of_drafts
    return msgspec.structs.replace(side, kwargs=side.kwargs | own, speculative_config=config)


def in_words(drawn: Drawn) -> list[str]:
    return [f"{name}={value!r}" for name, value in drawn.items()]
