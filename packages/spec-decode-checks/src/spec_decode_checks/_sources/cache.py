"""The base's recordings, kept for the next run on it.

The key has all that the candidate answered, to the last bit of each logprob. So whatever the two
sides share, such as weights, torch or the GPU, cannot change unseen.
"""

import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import msgspec

from .._engines.launch import Launcher
from .._model.errors import UsageError
from .._model.recording import CandidateRecording
from .._storage import recordings
from .._storage.files import cache_folder
from .._storage.recordings import Recording

_MOST_KEPT = 32


def cached(
    role: type[Recording],
    source: str,
    launcher: Launcher,
    candidate: CandidateRecording,
    record: Callable[[], Recording],
) -> tuple[Recording, bool]:
    """And whether it was in the cache. `source` is a digest of the base's."""
    # A hub's name can stand for other weights tomorrow, which the reference alone would load.
    model, identity = launcher.side.model, candidate.identity
    if identity is None or not (model == candidate.side.model or Path(model).is_dir()):
        return record(), False
    folder = cache_folder() / "references"
    path = folder / f"{_key(source, launcher, candidate)}.{role.__struct_config__.tag}.recording"
    with suppress(UsageError, OSError):  # it is absent or damaged
        stored = recordings.load(path, role)
        path.touch()
        return msgspec.structs.replace(stored, run_id=candidate.run_id), True
    recording = record()
    with suppress(UsageError, OSError):  # the verdict does not need it
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        recordings.save(recording, path)
        for old in sorted(folder.glob("*.recording"), key=os.path.getmtime)[:-_MOST_KEPT]:
            old.unlink()
    return recording, False


def _key(source: str, launcher: Launcher, candidate: CandidateRecording) -> str:
    side, own = launcher.side, Path(__file__).parents[1]
    assert candidate.identity
    setup = msgspec.structs.replace(candidate.identity.setup, source="", commit="")
    given = [side.model, candidate.workload.lora, side.kwargs, side.speculative_config, side.env]
    asked = (
        source,
        repr([*given, side.engine]),
        [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in _files_in(given)],
        [file.read_bytes() for file in sorted(own.rglob("*.py"))],
        sorted(f"{each.name} {each.version}" for each in metadata.distributions()),
        sys.version,
        candidate.workload,
        msgspec.structs.replace(candidate.identity, setup=setup),
        recordings.encoded(candidate.scenario_runs),
    )
    return hashlib.sha256(recordings.encoded(asked, order="deterministic")).hexdigest()


def _files_in(value: object) -> Iterator[Path]:
    """Whatever an argument names."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _files_in(each)
    elif isinstance(value, str | os.PathLike) and value and os.path.exists(value):  # noqa: PTH110
        yield from filter(Path.is_file, [Path(value), *sorted(Path(value).rglob("*"))])
