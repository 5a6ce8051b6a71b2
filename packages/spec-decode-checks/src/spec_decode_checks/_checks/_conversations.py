"""Conversations whose answers end in a mark, and grow by one word at a time.

The words are in the question, and most answers repeat an earlier one, so drafts are accepted.
"""

import json
from typing import Any

from .._model.requests import Chat

_SENTENCE = "one old man took his grey dog down to the sea in a small boat at dawn"
LENGTHS = range(2, 14)

_TEXT = {
    "type": "object",
    "properties": {"text": {"type": "string"}},
    "required": ["text"],
    "additionalProperties": False,
}
SCHEMA = json.dumps(_TEXT)
# One for each family of keywords. An engine may hand some of them to another grammar backend.
OTHER_SCHEMAS = tuple(
    json.dumps(_TEXT | {"properties": {"text": value}})
    for value in (
        {"enum": ["one", "one old man", 1, None]},
        {"type": "integer", "minimum": -20, "maximum": 150},
        {"type": "integer", "multipleOf": 5, "minimum": 0, "maximum": 40},
        {"type": "string", "minLength": 3, "maxLength": 9},
        {"type": "string", "pattern": "^[a-o ]+$", "maxLength": 12},
        {"type": "string", "format": "date"},
        {"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 4},
        {"anyOf": [{"const": "dog"}, {"$ref": "#"}]},
    )
)
TOOLS = tuple(
    {"type": "function", "function": {"name": name, "description": about, "parameters": _TEXT}}
    for name, about in (("save", "Save a text."), ("show", "Show a text to the user."))
)


def words(count: int) -> str:
    return " ".join(_SENTENCE.split()[:count])


def plain(count: int) -> Chat:
    return Chat((_message("user", f"Say this and no more: {words(count)}"),))


def as_json(count: int) -> Chat:
    question = _message("user", f'Put this into JSON, as "text": {words(count)}')
    answer = _message("assistant", json.dumps({"text": words(count)}))
    return Chat((question, answer, _message("user", "Once more.")))


def one_call(count: int) -> Chat:
    function = {"name": "save", "arguments": json.dumps({"text": words(count)})}
    # Mistral's templates take only ids of nine letters and digits.
    call = {"id": "call00001", "type": "function", "function": function}
    messages = (
        _message("user", f"Save this: {words(count)}"),
        _message("assistant", "", tool_calls=[call]),
        _message("tool", "The disk was full.", tool_call_id=call["id"]),
        _message("assistant", "That failed."),
        _message("user", "Once more."),
    )
    return Chat(messages, TOOLS)


def two_calls(count: int) -> Chat:
    return Chat((_message("user", f"Save and show this, both at once: {words(count)}"),), TOOLS)


def _message(role: str, content: str, **more: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **more}
