"""The files that a list of records stands for. Nothing here touches the disk."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ._names import SCRIPT_GROUPS, normalize
from ._records import (
    DistributionRecord,
    EntryPointRecord,
    HideRecord,
    ModuleRecord,
    Record,
    visible_entry_points,
)
from ._runtime.view import BIN, SITE, empty_state

if TYPE_CHECKING:
    from ._runtime.view import State

_SCRIPT = """\
import sys
from importlib.metadata import EntryPoint

if __name__ == "__main__":
    sys.argv[0] = {launcher!a}
    sys.exit(EntryPoint({name!a}, {value!a}, {group!a}).load()())
"""


@dataclass
class Layout:
    """Text by absolute path. A folder's files are given by name, and appear all at once."""

    folders: dict[str, dict[str, str]] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    state: State = field(default_factory=empty_state)


def receipt_file(root: str, record: EntryPointRecord) -> str:
    return f"{root}{os.sep}receipts-{record.serial}"


def lay_out(root: str, records: Sequence[Record]) -> Layout:
    layout = Layout()
    state, site = layout.state, f"{root}{os.sep}{SITE}{os.sep}"
    entry_points = defaultdict(list)
    for (group, name), entry in visible_entry_points(records).items():
        entry_points[entry.distribution].append(entry)
        # A fake takes the place of an installed entry point of the same name.
        state["hidden"].add((group, name))
        state["receipts"][group, name, entry.target.value] = receipt_file(root, entry)
        state["locations"].update(entry.target.locations)
        state["import_path"] = list(dict.fromkeys(state["import_path"] + entry.import_path))
        if group in SCRIPT_GROUPS:
            layout.files.update(_script(f"{root}{os.sep}{BIN}{os.sep}{name}", entry))
    for record in records:
        if isinstance(record, HideRecord):
            state["hidden"].add((record.group, record.name))
        elif isinstance(record, EntryPointRecord):
            layout.files[receipt_file(root, record)] = ""
        elif isinstance(record, ModuleRecord):
            file = f"{site}{record.name}.py"
            layout.files[file] = record.source
            state["locations"][record.name] = (file, None)
            state["sources"][record.name] = record.serial
        elif isinstance(record, DistributionRecord):
            # The serial defeats caches that go by path. Readers ignore what follows the version.
            version = re.sub(r"^([^+]*\d)-(?=\d)", r"\1.post", record.version).replace("-", "_")
            folder = f"{normalize(record.name)}-{version}-{record.serial}.dist-info"
            layout.folders[site + folder] = _dist_info(folder, record, entry_points[record])
    return layout


def _dist_info(
    folder: str, distribution: DistributionRecord, entries: list[EntryPointRecord]
) -> dict[str, str]:
    headers = [
        "Metadata-Version: 2.1",
        f"Name: {distribution.name}",
        f"Version: {distribution.version}",
        *(f"Requires-Dist: {requirement}" for requirement in distribution.requires),
    ]
    sections: dict[str, str] = defaultdict(str)
    for entry in entries:
        sections[entry.group] += f"{entry.name} = {entry.target.value}\n"
    files = {
        "METADATA": "\n".join(headers) + "\n",
        "entry_points.txt": "".join(f"[{group}]\n{lines}" for group, lines in sections.items()),
    }
    files["RECORD"] = "".join(f"{folder}/{name},,\n" for name in [*files, "RECORD"])
    return files


def _script(launcher: str, entry: EntryPointRecord) -> dict[str, str]:
    # A launcher of its own, since a "#!" line cannot hold a long path or one with a space.
    script = f"{launcher}-script.py"
    source = _SCRIPT.format(
        launcher=launcher, name=entry.name, value=entry.target.value, group=entry.group
    )
    if os.name == "nt":
        return {script: source, f"{launcher}.cmd": f'@"{sys.executable}" "{script}" %*\n'}
    command = shlex.join([sys.executable, script])
    return {script: source, launcher: f'#!/bin/sh\nexec {command} "$@"\n'}
