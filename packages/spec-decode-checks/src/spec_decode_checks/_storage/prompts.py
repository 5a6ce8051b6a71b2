"""Prompt files, as people save them."""

import codecs
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from .._model.errors import UsageError
from .._model.requests import Prompt
from .files import read_limited

MAX_MIB = 8
MAX_PROMPTS = 1000

_SHAPES = 'a string, {"prompt": "..."} or {"messages": [{"role": "...", "content": "..."}]}'
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def load_prompts(path: Path) -> list[Prompt]:
    """Read JSON, JSON Lines or one prompt a line. The suffix decides, or else the content."""
    text = _decode(read_limited(path, MAX_MIB, "prompt file"), path)
    # Not splitlines(): a JSON string may hold U+2028.
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    suffix = path.suffix.lower()
    is_json = suffix in (".json", ".jsonl", ".ndjson") or (
        suffix != ".txt" and text.lstrip().startswith(("{", "["))
    )
    items = _json_items(text, path) if is_json else [(f"line {n}", line) for n, line in lines]
    return _validated(items, str(path))


def validate_prompts(prompts: Iterable[object]) -> list[Prompt]:
    return _validated([(f"item {n}", item) for n, item in enumerate(prompts, 1)], "prompts")


def _decode(content: bytes, path: Path) -> str:
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if content.startswith(mark)), None)
    if encoding is None and _looks_like_utf16(content):
        little_endian = content[1::2].count(0) >= content[0::2].count(0)
        encoding = "utf-16-le" if little_endian else "utf-16-be"
    try:
        text = content.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        raise UsageError(
            f"{path} is not {error.encoding} text (at byte {error.start}): save it as UTF-8"
        ) from None
    if "\0" in text:
        raise UsageError(f"{path} holds NUL characters: save the prompts as UTF-8 text")
    return text.replace("\n\ufeff", "\n").removeprefix("\ufeff")


def _looks_like_utf16(content: bytes) -> bool:
    """Nearly any bytes decode as UTF-16, so a stray NUL in UTF-8 must not be taken for it."""
    try:
        content.decode()
    except UnicodeDecodeError:
        return b"\0" in content
    return 4 * content.count(0) > len(content)


def _json_items(text: str, path: Path) -> list[tuple[str, object]]:
    """Read one JSON document, or several in a row."""
    decoder = json.JSONDecoder()
    documents: list[tuple[str, object]] = []
    offset, line = 0, 1
    while len(documents) <= MAX_PROMPTS and (rest := text[offset:].lstrip()):
        start = len(text) - len(rest)
        try:
            document, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise UsageError(
                f"{path}, line {error.lineno}, column {error.colno}: bad JSON ({error.msg}). "
                "Mend it, or name the file .txt to read each line as a prompt"
            ) from None
        except RecursionError:
            raise UsageError(f"{path} is nested too deeply: each prompt is {_SHAPES}") from None
        documents.append((f"line {line + text.count(chr(10), offset, start)}", document))
        line += text.count("\n", offset, end)
        offset = end
    if len(documents) == 1:
        whole = documents[0][1]
        if isinstance(whole, dict):
            whole = whole.get("prompts", whole)
        if isinstance(whole, list) and not _is_conversation(whole):
            return [(f"item {number}", item) for number, item in enumerate(whole, 1)]
    return documents


def _is_conversation(item: object) -> bool:
    return isinstance(item, list) and bool(item) and isinstance(item[0], dict) and "role" in item[0]


def _validated(items: Sequence[tuple[str, object]], source: str) -> list[Prompt]:
    if not items:
        raise UsageError(f"{source} is empty: give at least one prompt, or use the built-in ones")
    if len(items) > MAX_PROMPTS:
        raise UsageError(f"{source} holds over {MAX_PROMPTS} prompts, the limit: keep a sample")
    return [_prompt(item, f"{source}, {place}") for place, item in items]


def _prompt(item: object, place: str) -> Prompt:
    if isinstance(item, dict):
        if "prompt" in item and "messages" in item:
            raise UsageError(f'{place} has both "prompt" and "messages": keep one')
        item = item.get("prompt", item.get("messages", item))
    if isinstance(item, str):
        if not item:
            raise UsageError(f"{place} is an empty prompt: remove it")
        return _text(item, place)
    if isinstance(item, list) and _is_conversation(item):
        return [_message(message, place) for message in item]
    raise UsageError(f"{place} is {item!r:.60}: a prompt is {_SHAPES}")


def _message(message: object, place: str) -> dict[str, str]:
    match message:
        case {"role": str(role), "content": str(content)}:
            return {"role": role, "content": _text(content, place)}
        case {"role": str(role), "content": list(parts)} if all(
            isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts
        ):
            return {"role": role, "content": _text("\n".join(p["text"] for p in parts), place)}
    raise UsageError(
        f'{place} has the message {message!r:.60}: give it a "role" and text "content"'
    )


def _text(text: str, place: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise UsageError(
            f"{place} holds half a character, {text[error.start]!a}: remove it"
        ) from None
    return text
