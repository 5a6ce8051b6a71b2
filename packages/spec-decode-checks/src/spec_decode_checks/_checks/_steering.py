"""Parameters that take a model to a mark which it does not reach when it is only asked."""

import json
import re
from collections.abc import Iterator

from .._model.requests import Chat
from .._model.scores import common_prefix
from . import _conversations as asked
from ._material import Fields, Material

CLOSING_TAG = re.compile(r"\s*(</[^<>]+>|\[/[A-Z_]+\])\s*")
# The weakest leave the mark to places where the model, and so its drafter, nearly wants it.
_BIASES = (1.0, 2.0, 4.0, 8.0, 16.0)
_WORDS = "[a-z ]{0,40}"
_SURE = 100.0


def towards(token: int) -> Iterator[Fields]:
    return ({"logit_bias": {token: bias}} for bias in _BIASES)


def to_the_end_of_json(material: Material) -> Fields:
    """A grammar allows a string, and the space between its parts, to go on for ever."""
    schema = json.loads(asked.SCHEMA)
    schema["properties"]["text"]["pattern"] = f"^{_WORDS}$"
    spaces = {token for text in " \t\r\n" for token in material.encode(text)[-1:]}
    return {"json_schema": json.dumps(schema), "logit_bias": dict.fromkeys(spaces, -_SURE)}


def to_a_tool_call(material: Material) -> Fields | None:
    """A grammar for the call, as the chat template writes one. None if that ends without a tag."""
    chat, words = asked.one_call(asked.LENGTHS[0]), asked.words(asked.LENGTHS[0])
    whole = material.encode(chat)
    call = whole[common_prefix(whole, material.encode(Chat(chat.messages[:1], chat.tools))) :]
    for end in range(1, len(call) + 1):
        before, found, after = material.decode(call[:end]).partition(words)
        if found and CLOSING_TAG.fullmatch(material.decode(call[end - 1 : end])):
            # Or the model would spell the tag out.
            bias = {call[end - 1]: _SURE}
            return {"regex": _literal(before) + _WORDS + _literal(after), "logit_bias": bias}
    return None


def _literal(text: str) -> str:
    """`re.escape` also escapes spaces, which grammar backends take for a mistake."""
    return re.sub(r"[][{}()*+?.\\^$|]", r"\\\g<0>", text).replace("\n", r"\n")
