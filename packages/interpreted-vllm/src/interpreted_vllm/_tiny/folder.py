"""Where a twin lies. One that is there already is found without importing torch."""

import hashlib
import os
import sys
import tempfile
from collections.abc import Collection
from importlib import metadata
from pathlib import Path

from .errors import TwinError

DRAFTERS = ("draft_model", "eagle3", "dflash", "dspark", "dflash2", "dspine", "xpress")
_STAMP = "twin.sha256"


def twin_folder(model: str, output: Path | None, extras: Collection[str] = ()) -> Path:
    extras = sorted(set(extras))
    digest = _digest(model, extras)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "interpreted-vllm")
    folder = (output or cache / digest[:16]).resolve()
    if _holds(folder, digest):
        return folder
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise TwinError(f"{folder} holds something else: remove it, or give another folder")
    # transformers would import it, and the light install's fails outside `run`.
    sys.modules.setdefault("torchvision", None)  # type: ignore[arg-type]
    from .checkpoint import write_twin

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        write_twin(model, whole := Path(scratch, "twin"), extras)
        (whole / _STAMP).write_text(digest, "ascii")
        try:
            whole.rename(folder)
        except OSError:
            if not _holds(folder, digest):  # or another process was quicker
                raise
    return folder


def _holds(folder: Path, digest: str) -> bool:
    return (folder / _STAMP).is_file() and (folder / _STAMP).read_bytes() == digest.encode()


def _digest(model: str, extras: list[str]) -> str:
    try:
        release = metadata.version("transformers")
    except metadata.PackageNotFoundError:
        raise TwinError("a twin needs transformers: install vllm, which brings it") from None
    config = Path(model, "config.json") if Path(model).is_dir() else Path(model)
    files = [*sorted(Path(__file__).parent.glob("*.py")), *[config] * config.is_file()]
    parts = [release, "" if config.is_file() else model, *(file.read_bytes() for file in files)]
    return hashlib.sha256(repr([*parts, *extras]).encode()).hexdigest()
