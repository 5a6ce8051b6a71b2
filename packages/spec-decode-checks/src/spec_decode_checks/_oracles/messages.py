"""What a server's parsers made of a chat's tokens."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from .._model.kinds import Kind
from .._model.requests import Completion, Message, Request
from .mismatches import Mismatch

_TAG = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")


def are_alike(one: Message, other: Message) -> bool:
    """White space at the edges and within JSON depends on where a stream's chunks end."""
    compared = 3 if None in (one.reasoning_tokens, other.reasoning_tokens) else 4
    return _essence(one)[:compared] == _essence(other)[:compared]


def differing(own: Message, reference: Message) -> Mismatch:
    fields = zip(
        ("reasoning", "content", "tool calls", "count of reasoning tokens"),
        *map(_essence, (own, reference)),
        strict=True,
    )
    name, of_candidate, of_reference = next(field for field in fields if field[1] != field[2])
    message = f"the same tokens gave the {name} {of_candidate!r} in the candidate"
    message += f" and {of_reference!r} in the reference"
    return Mismatch(Kind.WRONG_MESSAGE, None, message)


def breaches(
    request: Request, answer: Completion, message: Message, readings: Sequence[str]
) -> Iterator[Mismatch]:
    """These need no second answer with the same tokens, which 16 bits seldom give."""
    if answer.finish_reason != "stop" or not readings:
        return
    for name, arguments in message.calls:
        if not isinstance(_parsed(arguments), dict) and not _is_misspelt(readings[0], arguments):
            yield Mismatch(Kind.BROKEN_TOOL_CALL, None, f"{name!r} has the arguments {arguments!r}")
    if not (request.chat and request.chat.tools):
        said, decoded = _letters(message.reasoning + message.content), _letters(readings[0])
        if said != decoded:
            text = f"the tokens say {readings[0]!r}, and the message {message.reasoning!r}"
            yield Mismatch(Kind.WRONG_MESSAGE, None, f"{text} and {message.content!r}")


def _is_misspelt(text: str, arguments: str) -> bool:
    """The model wrote them so, and they are not merely the start of something whole."""
    start = text.rfind(arguments) if arguments else -1
    if start < 0:
        return False
    try:
        json.JSONDecoder().raw_decode(text[start:].lstrip())
    except ValueError:
        return True
    return False


def _letters(text: str) -> str:
    return re.sub(r"\W", "", _TAG.sub("", text))


def _essence(message: Message) -> tuple[str, str, list[tuple[str, Any]], int | None]:
    calls = [(name, _parsed(arguments)) for name, arguments in message.calls]
    # The opening tag is never drafted. It leaks when a busy server sends two steps as one chunk.
    reasoning = re.sub(r"^\s*<\w+>", "", message.reasoning)
    return reasoning.strip(), message.content.strip(), calls, message.reasoning_tokens


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments, parse_constant=str)
    except (ValueError, RecursionError):
        return arguments.strip()
