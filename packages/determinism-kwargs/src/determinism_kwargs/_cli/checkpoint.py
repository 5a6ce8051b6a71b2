"""Save a result as it grows, without trading a finished result for an unfinished one."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._result_file import write_json

_UNFINISHED = ("interrupted", "failed")


class Checkpoint:
    def __init__(self, path: Path | None) -> None:
        self._path = self._partial = path
        if path and _worth_keeping(path):
            self._partial = path.with_name(f"{path.name}.partial")

    def save(self, report: Mapping[str, Any]) -> Path | None:
        """Return where the report went. A full disk does not end the measurement."""
        path = self._partial if report["status"] in _UNFINISHED else self._path
        if path is None or self._partial is None:
            return None
        try:
            write_json(path, report)
            if path != self._partial:
                self._partial.unlink(missing_ok=True)
        except OSError as error:
            print(f"Cannot write {path}: {error.strerror}.", file=sys.stderr)
            return None
        return path

    def finish(self, report: Mapping[str, Any]) -> bool:
        """Return False if a file was asked for and could not be written."""
        path = self.save(report)
        if path:
            kept = f"; {self._path} is unchanged" if path != self._path else ""
            print(f"Wrote {path}{kept}.", file=sys.stderr)
        elif self._path:
            print(json.dumps(report, indent=2), file=sys.stderr)
        return bool(path or not self._path)


def _worth_keeping(path: Path) -> bool:
    try:
        return json.loads(path.read_bytes())["status"] not in _UNFINISHED
    except (OSError, ValueError, LookupError, TypeError):
        return path.exists() and path.stat().st_size > 0
