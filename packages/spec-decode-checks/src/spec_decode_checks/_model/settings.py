"""An engine's settings that `explore` varies. Each engine's folder may list its own."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec

from .side import Identity, Side

# By name, the values that were drawn. A name in capitals is an environment variable's.
Drawn = dict[str, Any]
SPECULATIVE = "speculative_config."


class Setting(NamedTuple):
    values: tuple[Any, ...]
    chance: float = 0.12
    checks: tuple[str, ...] = ()  # those most likely to meet it, which then come first
    applies: Callable[[Identity], object] = bool
    fits: Callable[[Identity, Drawn], bool] = lambda engine, settings: True  # beside the others
    overrides: bool = False  # it is varied even where the user gave a value
    brings: Drawn | None = None  # other settings, without which it does nothing
    # What the reference gets in its place. A faulty kernel would have both sides agree.
    instead: Drawn | None = None


class Started(NamedTuple):
    """How the two sides were started when a failure was met."""

    drawn: Drawn
    candidate: Side
    reference: Side | None
    identity: Identity | None  # the candidate's


def is_given(side: Side, name: str) -> bool:
    if name.isupper():
        return name in side.env or name in os.environ
    is_speculative = name.startswith(SPECULATIVE)
    given = (side.speculative_config or {}) if is_speculative else side.kwargs
    return name.removeprefix(SPECULATIVE) in given


def with_settings(side: Side, drawn: Drawn) -> Side:
    kwargs, env, config = dict(side.kwargs), dict(side.env), dict(side.speculative_config or {})
    for name, value in drawn.items():
        place = env if name.isupper() else config if name.startswith(SPECULATIVE) else kwargs
        place[name.removeprefix(SPECULATIVE)] = value
    speculation = side.speculative_config and config
    return msgspec.structs.replace(side, kwargs=kwargs, env=env, speculative_config=speculation)


def for_the_reference(rows: Mapping[str, Setting], drawn: Drawn) -> Drawn:
    given: Drawn = {}
    for name, value in drawn.items():
        instead = rows[name].instead if name in rows else None
        given |= {name: value} if instead is None else instead
    return given


def in_words(drawn: Drawn) -> list[str]:
    return [f"{name}={value!r}" for name, value in drawn.items()]
