"""The file of findings that CI lets pass. Its comments and its order are the user's."""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, Array, Table

from .._model.errors import UsageError
from .files import ensure_writable, locked, read_limited, write_atomically

FORMAT_VERSION = 1

_MAX_MIB = 8
_BOM = "\ufeff"
_CUT = "\0"  # TOML has none of its own
_OPENING = f"""\
# Findings of spec-decode-checks that --known lets pass. Give each a reason and a link.
format_version = {FORMAT_VERSION}
"""


class Entry(msgspec.Struct, frozen=True):
    id: str
    reason: str = ""
    link: str = ""
    check: str = ""  # where it was found, and so where it would be seen to be gone
    # Of the run that found it. One with more noise, or a smaller one, may miss it.
    tolerance: float = 0.0
    quick: bool = True


class _Content(msgspec.Struct, forbid_unknown_fields=True):
    format_version: int = FORMAT_VERSION
    finding: list[Entry] = []


class KnownFile:
    def __init__(self, path: Path, will_update: bool) -> None:
        self.path = path
        if will_update:
            ensure_writable(path)
        elif not path.exists():
            raise UsageError(f"there is no file {path}: add --update-known to write it")
        self.entries = self._read()[1]

    def update(self, found: Iterable[Entry], gone: Collection[str]) -> None:
        """It is read again, since a person or another run may have written to it meanwhile."""
        with locked(self.path):
            before, entries = self._read()
            text = _edited(before, [entry for entry in found if entry.id not in entries], gone)
            if text != before or not self.path.exists():
                write_atomically(self.path, text.encode())
            self.entries = self._read()[1]

    def _read(self) -> tuple[str, dict[str, Entry]]:
        path = self.path
        content = read_limited(path, _MAX_MIB, "file of known findings") if path.exists() else b""
        try:
            text = content.decode() or _OPENING
            document = tomlkit.parse(text.removeprefix(_BOM))
            version = document.get("format_version")
            if isinstance(version, int) and version > FORMAT_VERSION:
                raise UsageError(
                    f"{path} has format version {version} and this release reads up to "
                    f"{FORMAT_VERSION}: upgrade spec-decode-checks"
                )
            listed = msgspec.convert(document.unwrap(), _Content).finding
        except UnicodeDecodeError:
            raise UsageError(f"{path} is not UTF-8, as TOML must be: save it so") from None
        except (TOMLKitError, msgspec.ValidationError) as error:
            raise UsageError(
                f"{path} is no list of known findings ({error}): "
                'give each as [[finding]], with id = "..."'
            ) from None
        return text, {entry.id.strip(): entry for entry in listed}


def _edited(text: str, new: Sequence[Entry], gone: Collection[str]) -> str:
    """All other lines stay as they are."""
    document = tomlkit.parse(text.removeprefix(_BOM))
    listed = document.get("finding", ())
    places = [place for place, entry in enumerate(listed) if entry["id"].strip() in gone]
    added = [msgspec.structs.asdict(entry) for entry in new]
    if isinstance(listed, Array):
        for place in reversed(places):
            del listed[place]
        for fields in added:
            (entry := tomlkit.inline_table()).update(fields)
            listed.append(entry)
        edited, tables = document.as_string(), ""
    else:
        # To tomlkit, the comments above an entry are the end of the one before, and go with it.
        for place in places:
            listed[place].trivia.indent = _CUT + listed[place].trivia.indent
            _last_value(listed[place]).trivia.trail += _CUT
        edited = re.sub(f"(?s){_CUT}.*?{_CUT}", "", document.as_string())
        tables = "".join(f"\n{tomlkit.dumps({'finding': [fields]})}" for fields in added)
    if tables:
        edited = edited.rstrip("\r\n") + "\n" + tables
    if "\r\n" in text:
        edited = re.sub(r"\r?\n", "\r\n", edited)
    return _BOM * text.startswith(_BOM) + edited


def _last_value(item: Any) -> Any:
    if isinstance(item, AoT):
        return _last_value(item[-1])
    values = [v for key, v in item.value.body if key is not None] if isinstance(item, Table) else []
    return _last_value(values[-1]) if values else item
