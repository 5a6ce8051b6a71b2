"""A file's records, in bounded memory."""

import io
import random
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..._model.errors import UsageError
from ..._model.prompts import Given, Prompts
from .documents import json_records
from .lines import Record, lines_of
from .records import Reader
from .tables import has_a_header, table_records

MAX_GIB = 8
MAX_PROMPTS = 1000

_HEAD = 2**16
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_JSON, _TABLES = (".json", ".jsonl", ".ndjson"), (".csv", ".tsv", ".tab")
_SHOWN_FIELDS = 12


def load_prompts(path: Path, column: str | None = None, seed: int = 0) -> Prompts:
    # It takes a while to import, and most runs have no file.
    import chardet

    try:
        if path.stat().st_size > MAX_GIB * 2**30:
            raise UsageError(f"{path} is over the limit of {MAX_GIB} GiB: keep a part of it")
        with io.BufferedReader(io.FileIO(path), _HEAD) as file:
            head = file.peek()
            found = chardet.detect(head, include_encodings=_ENCODINGS, no_match_encoding="utf-8")
            encoding = (found["encoding"] or "utf-8").replace("ascii", "utf-8")
            text = io.TextIOWrapper(file, encoding)
            opening = head.decode(encoding, "ignore").lstrip("\ufeff")
            prompts = _sampled(*_records(path, text, opening, column), str(path), seed)
    except OSError as error:
        raise UsageError(f"cannot read the prompt file {path}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(
            f"{path} is not {encoding} text throughout: save it as UTF-8 text, JSON or CSV"
        ) from None
    arguments = ["--prompt-column", column] if column else []
    arguments += ["--seed", str(seed)] if prompts.is_a_sample else []
    guessed = [f"{path} was read as Windows-1252 text."] if "1252" in encoding else []
    return prompts._replace(
        file=str(path), arguments=(*arguments,), notes=(*prompts.notes, *guessed)
    )


def validate_prompts(items: Iterable[object], column: str | None = None, seed: int = 0) -> Prompts:
    records = ((f"item {number}", item) for number, item in enumerate(items, 1))
    return _sampled(records, Reader(column), "prompts", seed)


def _records(
    path: Path, text: io.TextIOBase, opening: str, column: str | None
) -> tuple[Iterator[Record], Reader]:
    """The suffix decides, or else the content."""
    suffix = path.suffix.lower()
    looks_like_json = suffix not in (".txt", *_TABLES) and opening.lstrip().startswith(("{", "["))
    if suffix in _JSON or looks_like_json:
        return json_records(text, path), Reader(column)
    lines = lines_of(text, path)
    # A spreadsheet's "text" format has tabs.
    if suffix in _TABLES or column or has_a_header(opening, "\t"):
        return table_records(lines, opening, column, path), Reader(column, is_a_table=True)
    numbered = enumerate((line.removesuffix("\n") for line in lines), 1)
    return ((f"line {number}", line) for number, line in numbered if line.strip()), Reader()


def _sampled(records: Iterable[Record], reader: Reader, source: str, seed: int) -> Prompts:
    chance, count = random.Random(seed), 0
    kept: list[tuple[int, Record]] = []
    for count, record in enumerate(records, 1):
        if count <= MAX_PROMPTS:
            kept.append((count, record))
        elif (place := chance.randrange(count)) < MAX_PROMPTS:
            kept[place] = count, record
    given: list[Given] = []
    unusable: list[UsageError] = []
    left_out: list[str] = []
    for _, (where, item) in sorted(kept, key=lambda pair: pair[0]):
        try:
            prompt = reader.read(item, f"{source}, {where}")
        except UsageError as error:
            prompt = None
            unusable.append(error)
        given += [prompt] if prompt else []
        left_out += [] if prompt else [where]
    # A large data set has a few bad rows, and nobody can correct it.
    if len(unusable) > (MAX_PROMPTS // 10 if count > MAX_PROMPTS else 0):
        raise unusable[0]
    if not given:
        raise UsageError(f"{source} is empty: give at least one prompt, or use the built-in ones")
    notes = []
    if count > MAX_PROMPTS:
        notes.append(f"Of the {count:,} records of {source}, --seed {seed} chose {MAX_PROMPTS:,}.")
    if left_out:
        number, first = len(left_out), left_out[0]
        notes.append(f"Left out of {source}: {number:,} without a usable prompt, such as {first}.")
    if ignored := sorted(reader.ignored):
        more = " and more" * (len(ignored) > _SHOWN_FIELDS)
        notes.append(f"Ignored in {source}: {', '.join(ignored[:_SHOWN_FIELDS])}{more}.")
    return Prompts(given, is_a_sample=count > MAX_PROMPTS, notes=tuple(notes))
