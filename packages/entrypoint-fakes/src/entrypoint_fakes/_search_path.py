"""Put a folder on a search path. Each function returns another that takes it off again."""

import os
import sys
from collections.abc import Callable


def prepend_to_variable(variable: str, folder: str) -> Callable[[], None]:
    before = os.environ.get(variable)
    entries = (before or "").split(os.pathsep)
    if entries[0] == folder:
        return lambda: None
    rest = os.defpath if variable == "PATH" and before is None else _without(folder, before)
    # An empty element would mean the working directory.
    os.environ[variable] = after = f"{folder}{os.pathsep}{rest}" if rest else folder

    def undo() -> None:
        value = os.environ.get(variable)
        if value == after:
            value = before
        elif folder not in entries:
            value = _without(folder, value)  # Keeps what others have changed in the meantime.
        if value is None:
            os.environ.pop(variable, None)
        else:
            os.environ[variable] = value

    return undo


def prepend_to_sys_path(folder: str) -> Callable[[], None]:
    if folder in sys.path:
        return lambda: None
    sys.path.insert(0, folder)

    def undo() -> None:
        sys.path[:] = [entry for entry in sys.path if entry != folder]
        sys.path_importer_cache.pop(folder, None)

    return undo


def _without(folder: str, value: str | None) -> str | None:
    if value is None:
        return None
    rest = [entry for entry in value.split(os.pathsep) if entry != folder]
    return os.pathsep.join(rest) if rest else None
