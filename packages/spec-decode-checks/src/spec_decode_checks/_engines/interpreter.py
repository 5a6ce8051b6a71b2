"""The Python and the environment in which one side's engine runs."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._model.errors import UsageError
from .._model.side import Side

_PACKAGE = Path(__file__).resolve().parents[1]
_NEEDED = "import sys, msgspec, numpy; assert sys.version_info >= (3, 11), sys.version"
_ANSWER_SECONDS = 120


def find_python(given: str | os.PathLike[str]) -> str:
    """Symbolic links stay: a virtual environment is known by the place of its link."""
    path = Path(given).expanduser()
    found = shutil.which(path / "bin" / "python" if path.is_dir() else path)
    if found is None:
        raise UsageError(
            f"there is no Python at {given}: give the path of one, as in ENV/bin/python"
        )
    return str(Path(found).absolute())


def ensure_usable(side: Side) -> None:
    """Before either engine starts: otherwise a bad Python would read as a broken candidate."""
    if side.python in (None, sys.executable):
        return
    with python_for(side) as (python, env):
        try:
            done = subprocess.run(
                [python, "-c", f"{_NEEDED}; print('usable')"],
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_ANSWER_SECONDS,
            )
            if "usable" in done.stdout.split():
                return
            cause = (done.stderr.strip().splitlines() or ["it printed nothing"])[-1]
        except (OSError, subprocess.TimeoutExpired) as error:
            cause = str(error)
    raise UsageError(
        f"{side.python} cannot host an engine ({cause}): give a Python of 3.11 or later that has "
        "numpy and msgspec"
    )


@contextmanager
def python_for(side: Side) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the program and its variables."""
    env = os.environ | side.env
    if str(side.kwargs.get("dtype")).removeprefix("torch.") in ("float32", "float"):
        # Triton's dot products would round to TF32, by more than float32's least tolerance.
        env.setdefault("TRITON_F32_DEFAULT", "ieee")
    asked_for = [side.env["PYTHONPATH"]] if side.env.get("PYTHONPATH") else []
    if side.python in (None, sys.executable):
        paths = [*asked_for, *(path or "." for path in sys.path)]
        yield sys.executable, env | {"PYTHONPATH": os.pathsep.join(paths)}
        return
    assert side.python is not None
    # Another environment sees this package, and none of the others that are installed beside it.
    with tempfile.TemporaryDirectory(prefix="spec-decode-checks-") as folder:
        Path(folder, _PACKAGE.name).symlink_to(_PACKAGE)
        paths = [folder, *asked_for, os.environ.get("PYTHONPATH", ""), engine_folder(side.engine)]
        programs = [str(Path(side.python).parent), env.get("PATH", os.defpath)]
        search = {"PYTHONPATH": filter(None, paths), "PATH": programs}
        yield side.python, env | {name: os.pathsep.join(parts) for name, parts in search.items()}


def engine_folder(engine: str) -> str:
    """Where the user's own engine is, unless it is installed."""
    name = engine.partition(":")[0].partition(".")[0]
    spec = importlib.util.find_spec(name) if ":" in engine and name else None
    if spec is None or spec.origin is None:
        return ""
    folder = Path(spec.origin).parents[spec.submodule_search_locations is not None]
    return "" if folder.name in ("site-packages", "dist-packages") else str(folder)
