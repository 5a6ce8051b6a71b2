"""Reading within a size limit, and writing all or nothing."""

import fcntl
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._model.errors import UsageError


def cache_folder() -> Path:
    return Path(
        os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "spec-decode-checks"
    ).absolute()


def read_limited(path: Path, limit_mib: int, what: str) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit_mib * 2**20 + 1)
    except OSError as error:
        raise UsageError(f"cannot read the {what} {path}: {error.strerror}") from None
    if len(content) > limit_mib * 2**20:
        raise UsageError(
            f"the {what} {path} is over the limit of {limit_mib} MiB: use a smaller one"
        )
    return content


def ensure_writable(path: Path) -> None:
    """Refuse now what would otherwise lose a long run's result at its end."""
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder. Name a file")
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {path}: create the folder {path.parent} first")
    if path.exists() and not path.is_file():
        raise UsageError(f"cannot write {path}: it is not a regular file. Name one")
    if not os.access(path.parent, os.W_OK):
        raise UsageError(f"cannot write {path}: {path.parent} is read-only. Choose another folder")


def write_atomically(path: Path, content: bytes) -> None:
    ensure_writable(path)
    path = path.resolve()
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            file.write(content)
        partial.replace(path)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """By its folder: the file itself is replaced, and a lock file would litter a repository."""
    folder = os.open(path.resolve().parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)
