"""The file of findings that CI lets pass. Its comments and its order are the user's."""

from collections.abc import Collection, Iterable
from pathlib import Path

import msgspec
import tomlkit
from tomlkit.exceptions import TOMLKitError

from .._model.errors import UsageError
from .._model.report import Finding
from .files import ensure_writable, read_limited, write_atomically

FORMAT_VERSION = 1

_MAX_MIB = 8
_OPENING = f"""\
# Findings of spec-decode-checks that --known lets pass. Give each a reason and a link.
format_version = {FORMAT_VERSION}
"""


class Entry(msgspec.Struct, frozen=True):
    id: str
    reason: str = ""
    link: str = ""
    check: str = ""  # where it was found, and so where it would be seen to be gone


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

    def update(self, findings: Iterable[Finding], gone: Collection[str]) -> None:
        """It is read again, since a run is long enough for someone to write a reason meanwhile."""
        document, entries = self._read()
        listed = document.setdefault("finding", tomlkit.aot())
        for place in reversed(range(len(listed))):
            if listed[place]["id"].strip() in gone:
                del listed[place]
        if not listed:
            listed = document["finding"] = tomlkit.aot()
        for finding in (finding for finding in findings if finding.id not in entries):
            fields = {"id": finding.id, "check": finding.check, "reason": "", "link": ""}
            entry = (
                tomlkit.table() if isinstance(listed, tomlkit.items.AoT) else tomlkit.inline_table()
            )
            entry.update(fields)
            listed.append(entry)
        write_atomically(self.path, tomlkit.dumps(document).encode())
        self.entries = self._read()[1]

    def _read(self) -> tuple[tomlkit.TOMLDocument, dict[str, Entry]]:
        path = self.path
        content = read_limited(path, _MAX_MIB, "file of known findings") if path.exists() else b""
        try:
            document = tomlkit.parse(content.decode("utf-8-sig") or _OPENING)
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
        return document, {entry.id.strip(): entry for entry in listed}
