"""The prompt in one record of a data set or a batch of requests."""

import json
import re
from typing import Any

from ..._model.errors import UsageError
from ..._model.prompts import Given
from ..._model.requests import Chat

_TOKENS = ("prompt_token_ids", "input_ids", "token_ids")
_QUESTIONS = ("instruction", "question", "problem", "query", "turns")
_CONVERSATIONS = ("conversations", "conversation")
# The first of these groups that a record has decides.
_GROUPS = (
    ("prompt", "messages"),
    (*_CONVERSATIONS, *_QUESTIONS, *_TOKENS),
    ("text", "input", "prompts", "questions"),
)
NAMES = frozenset(name for group in _GROUPS for name in group)

_SHAPES = 'text, token ids, {"prompt": "..."} or {"messages": [{"role": "...", "content": "..."}]}'
_OF_TOOLS = ("tool_calls", "tool_call_id")
_ANY_OBJECT = '{"type": "object"}'


def key_of(name: object) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip().lower())


def is_part_of_a_prompt(item: object) -> bool:
    return type(item) is int or (isinstance(item, dict) and ("role" in item or _is_a_turn(item)))


def _is_a_turn(item: object) -> bool:
    return isinstance(item, dict) and {"from", "value"} <= item.keys()


class Reader:
    def __init__(self, column: str | None = None, is_a_table: bool = False) -> None:
        self._column = column
        self._is_a_table = is_a_table
        self.ignored: set[str] = set()

    def read(self, record: object, place: str) -> Given | None:
        """None for a row or a conversation that asks nothing."""
        if isinstance(record, dict):
            given = self._of_fields(record, place)
        else:
            given = self._of_value(record, place)
        try:
            json.dumps(given, ensure_ascii=False, default=lambda c: (c.messages, c.tools)).encode()
        except UnicodeEncodeError as error:
            half = error.object[error.start]
            raise UsageError(f"{place} holds half a character, {half!a}: remove it") from None
        return given

    def _of_fields(self, record: dict[Any, Any], place: str) -> Given | None:
        fields = {key_of(name): value for name, value in record.items() if value is not None}
        if isinstance(body := fields.get("body"), dict) and "prompt" not in fields:
            return self._of_fields(body, place)
        if (name := self._name(record, fields, place)) is None:
            return None
        value = fields.pop(name)
        if self._is_a_table and not value.strip():
            return None
        if self._is_a_table and name in ("messages", "turns", *_CONVERSATIONS, *_TOKENS):
            value = _loaded(value, f"{place}, {name}")
        if name == "instruction" and isinstance(value, str):
            more = (str(fields.pop(part, "")) for part in ("input", "context"))
            value = "\n\n".join(part for part in (value, *more) if part.strip())
        if name == "turns" and isinstance(value, list) and all(isinstance(t, str) for t in value):
            self.ignored.update(["later turns"] * (len(value) > 1))
            value = next(iter(value), "")
        if name in _QUESTIONS and isinstance(value, str):
            given = _asked([{"role": "user", "content": value}])
        elif name in _CONVERSATIONS and isinstance(value, list):
            given = self._of_turns(value, place)
        else:
            given = self._of_value(value, place)
        if given is not None and not self._is_a_table:
            given = _with_its_format(_with_its_tools(given, fields, place), fields)
        self.ignored.update(filter(None, fields))
        return given

    def _name(self, record: dict[Any, Any], fields: dict[str, Any], place: str) -> str | None:
        groups = [[key_of(self._column)]] if self._column else _GROUPS
        if self._is_a_table and not self._column:
            groups = [sorted(NAMES - {"input"}), ["input"]]
        for group in groups:
            if len(found := [name for name in group if name in fields]) == 1:
                return found[0]
            if found:
                raise UsageError(
                    f"{place} has {' and '.join(map(repr, found))}: keep one, or choose with "
                    "--prompt-column"
                )
        # A short row, or a null.
        if self._is_a_table or any(key_of(name) in group for name in record for group in groups):
            return None
        lack = (
            f"no field {self._column!r}" if self._column else "no field that is known as a prompt"
        )
        raise UsageError(
            f"{place} has {lack}: give --prompt-column one of {[*map(str, record)]!r:.200}"
        )

    def _of_value(self, value: Any, place: str) -> Given | None:
        match value:
            case "":
                raise UsageError(f"{place} is an empty prompt: remove it")
            case str():
                return Given(value)
            case [*ids] if ids and all(type(id_) is int and 0 <= id_ < 2**31 for id_ in ids):
                return Given(tuple(ids))
            case [first, *_] if _is_a_turn(first):
                return self._of_turns(list(value), place)
            case [{"role": _}, *_]:
                messages = [_message(message, place) for message in value]
                plain = [{name: m[name] for name in ("role", "content")} for m in messages]
                return Given(plain) if plain == messages else Given(Chat(tuple(messages)), plain)
        raise UsageError(f"{place} is {value!r:.60}: a prompt is {_SHAPES}")

    def _of_turns(self, turns: list[Any], place: str) -> Given | None:
        """Up to the first question, since another model gave the answers."""
        messages = []
        for number, turn in enumerate(turns, 1):
            turn = {"role": turn["from"], "content": turn["value"]} if _is_a_turn(turn) else turn
            message = _message(turn, place)
            role = message["role"].lower().replace("human", "user")
            messages += [{"role": role, "content": message["content"]}] * (
                role in ("system", "user")
            )
            if role == "user":
                self.ignored.update(["later turns"] * (number < len(turns)))
                return _asked(messages)
        return None


def _asked(messages: list[dict[str, str]]) -> Given | None:
    question = messages[-1]["content"]
    return Given(messages, question) if question.strip() else None


def _with_its_tools(given: Given, fields: dict[str, Any], place: str) -> Given:
    prompt = given.prompt
    if not fields.get("tools") or not isinstance(prompt, list | Chat):
        return given
    tools = fields.pop("tools")
    tools = _loaded(tools, f"{place}, tools") if isinstance(tools, str) else tools
    if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
        raise UsageError(f"{place} has the tools {tools!r:.60}: give a list, as OpenAI's API takes")
    whole = tuple(t if "function" in t else {"type": "function", "function": t} for t in tools)
    if isinstance(prompt, Chat):
        return given._replace(prompt=Chat(prompt.messages, whole))
    return Given(Chat(tuple(prompt), whole), given.plainer or prompt)


def _with_its_format(given: Given, fields: dict[str, Any]) -> Given:
    match fields.get("response_format"):
        case {"type": "json_object"}:
            schema = _ANY_OBJECT
        case {"json_schema": {"schema": dict(spelled)}}:
            schema = json.dumps(spelled)
        case _:
            return given
    del fields["response_format"]
    return given._replace(json_schema=schema)


def _message(message: Any, place: str) -> dict[str, Any]:
    match message:
        case {"role": str(), "content": str(content)}:
            pass
        case {"role": str(), "content": list(parts)} if all(
            isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts
        ):
            content = "\n".join(part["text"] for part in parts)
        case {"role": str(), "tool_calls": [_, *_]}:
            content = ""
        case _:
            raise UsageError(
                f'{place} has the message {message!r:.60}: give it a "role" and text "content"'
            )
    of_tools = {name: message[name] for name in _OF_TOOLS if message.get(name)}
    return {"role": message["role"], "content": content, **of_tools}


def _loaded(text: str, place: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise UsageError(f"{place} is {text!r:.60}: write it as JSON") from None
