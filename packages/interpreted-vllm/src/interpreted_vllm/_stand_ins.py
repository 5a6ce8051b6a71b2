"""Tell whoever asked which references have stood in for compiled operations."""

import functools
import os
from pathlib import Path

# Paths, joined by os.pathsep. Each file gets a line when a process first uses a reference.
VARIABLE = "INTERPRETED_VLLM_REFERENCES"


def note(name: str) -> None:
    if paths := os.environ.get(VARIABLE):
        _append(name, paths)


@functools.cache
def _append(name: str, paths: str) -> None:
    for path in map(Path, paths.split(os.pathsep)):
        # An engine may outlive the run that asked, and its folder.
        if path.parent.is_dir() and not path.is_dir():
            with path.open("a", encoding="utf-8") as file:
                file.write(f"{name}\n")
