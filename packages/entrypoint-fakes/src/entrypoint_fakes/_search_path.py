"""Put a folder first in PATH or PYTHONPATH, and take it out again."""

import os


class SearchPathEntry:
    def __init__(self, variable: str, folder: str, *, default: str = "") -> None:
        self.variable = variable
        self.folder = folder
        self._default = default
        self._before: str | None = None
        self._after: str | None = None

    def insert(self) -> None:
        """Can be called again, to recover from a test that has set the variable since."""
        current = os.environ.get(self.variable)
        if current is not None and current == self._after:
            return
        self._before = self._without_folder(current)
        rest = self._default if self._before is None else self._before
        # An empty element would mean the working directory.
        self._after = os.pathsep.join([self.folder, rest]) if rest else self.folder
        os.environ[self.variable] = self._after

    def remove(self) -> None:
        """Restore the old value, but keep what others have changed in the meantime."""
        current = os.environ.get(self.variable)
        restored = self._before if current == self._after else self._without_folder(current)
        if restored is None:
            os.environ.pop(self.variable, None)
        else:
            os.environ[self.variable] = restored

    def _without_folder(self, value: str | None) -> str | None:
        if value is None:
            return None
        rest = [entry for entry in value.split(os.pathsep) if entry != self.folder]
        return os.pathsep.join(rest) if rest else None
