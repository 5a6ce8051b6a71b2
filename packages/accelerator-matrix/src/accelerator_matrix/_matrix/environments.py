"""One environment for each accelerator, installed again only when its inputs change."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import nox

from accelerator_matrix._matrix import LaneError
from accelerator_matrix._matrix.recipes import TORCH_FROM_CPU_INDEX, Recipe
from accelerator_matrix._vendors.emulated import MASKS

PYTHON_VARIABLE = "ACCELERATOR_MATRIX_PYTHON"
# nox allows 0.3 s after Ctrl-C. pytest needs longer to end its engines and write its report.
INTERRUPT_SECONDS = 30
# These choose among the machine's real devices, and would hide an emulated one.
DEVICE_CHOICES = ("VLLM_TARGET_DEVICE", *(name for names in MASKS.values() for name in names))


class Environment:
    """A lane's Python, in which a nox session runs commands."""

    def __init__(self, session: nox.Session, python: Path, *, _gpu: str | None = None) -> None:
        self._session = session
        emulator = [str(python), "-m", "interpreted_vllm", "run"]
        self._launcher = [*emulator, "--gpu", _gpu, "--"] if _gpu else []
        self._unset = dict.fromkeys(DEVICE_CHOICES if _gpu else ())
        self.python = python

    def run(self, program: str, *arguments: str, env: Mapping[str, str] | None = None) -> None:
        """Like `session.run`, with this environment's programs first on PATH."""
        prefix = self.python.parent.parent
        path = os.pathsep.join([str(self.python.parent), os.environ.get("PATH", os.defpath)])
        virtual_env = str(prefix) if (prefix / "pyvenv.cfg").exists() else None
        self._session.run(
            *self._launcher,
            self.python if program == "python" else shutil.which(program, path=path) or program,
            *arguments,
            env={"PATH": path, "VIRTUAL_ENV": virtual_env, **self._unset, **(env or {})},
            external=True,
            interrupt_timeout=INTERRUPT_SECONDS,
        )


def current_python() -> Path:
    """The Python of the user's shell. nox itself may live elsewhere, as it does under pipx."""
    command = shutil.which("python") or shutil.which("python3") or sys.executable
    # The command may be a shim, such as pyenv's, that chooses a Python by the working folder.
    ask = [command, "-c", "import sys; print(sys.executable)"]
    answer = subprocess.run(ask, capture_output=True, text=True)
    if answer.returncode:
        raise LaneError(f"{command} does not run ({answer.stderr.strip()}); activate another")
    return Path(answer.stdout.splitlines()[-1])


def install(
    session: nox.Session, folder: Path, recipe: Recipe, project: Sequence[str], *, fresh: bool
) -> Path:
    """Bring the environment in `folder` up to date and return its Python."""
    # Resolved, so that every nox made from the same Python agrees on the environment.
    own_python = str(Path(sys.executable).resolve())
    interpreter = os.environ.get(PYTHON_VARIABLE) or recipe.python or own_python
    python, stamp = folder / "bin" / "python", folder / "installed.json"
    # A change of engine or of the list of packages starts afresh, so that nothing stale stays.
    wanted = {
        "engine": _digest([interpreter, *recipe.arguments, *project], recipe.inputs),
        "project": _digest([], _project_files(project)),
    }
    with _locked(folder.with_name(f"{folder.name}.lock")):
        found = {} if fresh or not python.exists() else _read_stamp(stamp)
        if found == wanted:
            session.log(f"Reusing {folder}")
            return python
        recipe = recipe.with_cpu_wheel()
        stamp.unlink(missing_ok=True)
        uv = _find_uv(session)
        if found.get("engine") != wanted["engine"]:
            if recipe.notice:
                session.warn(recipe.notice)
            create = [uv, "venv", "--quiet", "--clear", "--no-project", "--python", interpreter]
            session.run_install(*create, folder, external=True)
        # Without bytecode, each of a lane's many processes would compile vLLM anew.
        pip = [uv, "pip", "install", "--python", str(python), "--compile-bytecode"]
        engine = _prefer_local_torch(pip, recipe)
        session.run_install(*pip, *engine, *project, env=recipe.env, external=True, silent=True)
        if recipe.download_kernels:
            vllm = python.with_name("vllm")
            # The environment has no pip, so FlashInfer must find uv to install its kernels with.
            path = os.pathsep.join([str(Path(uv).parent), os.environ.get("PATH", os.defpath)])
            env = {"PATH": path}
            session.run_install(vllm, "download-kernels", env=env, external=True, silent=True)
        stamp.write_text(json.dumps(wanted))
    return python


def _prefer_local_torch(pip: list[str], recipe: Recipe) -> list[str]:
    """Take torch from PIP_FIND_LINKS, which uv does not read, if the right build is there."""
    links = [f"--find-links={link}" for link in os.environ.get("PIP_FIND_LINKS", "").split()]
    if links and TORCH_FROM_CPU_INDEX in recipe.arguments:
        local = [*(a for a in recipe.arguments if a != TORCH_FROM_CPU_INDEX), *links]
        trial = subprocess.run(
            [*pip, "--dry-run", *local], env=os.environ | recipe.env, capture_output=True, text=True
        )
        if trial.returncode == 0 or not re.search(r"\btorch\b", trial.stderr):
            return local
    return [*recipe.arguments, *links]


def _find_uv(session: nox.Session) -> str:
    private = session.cache_dir.absolute() / "uv"
    folders = [Path(sys.executable).parent, os.environ.get("PATH", os.defpath), private / "bin"]
    if uv := shutil.which("uv", path=os.pathsep.join(map(str, folders))):
        return uv
    session.run_install(sys.executable, "-m", "venv", "--clear", private, external=True)
    session.run_install(private / "bin" / "pip", "install", "--quiet", "uv", external=True)
    return str(private / "bin" / "uv")


def _project_files(arguments: Iterable[str]) -> list[Path]:
    """The files from which uv reads the project's requirements."""
    paths = [Path(re.sub(r"^--?[\w-]+=|\[.*\]$", "", argument)) for argument in arguments]
    names = ("pyproject.toml", "setup.py", "setup.cfg")
    candidates = [*paths, *(path / name for path in [Path(), *paths] for name in names)]
    return [path for path in candidates if os.path.isfile(path)]  # noqa: PTH113 (never raises)


def _digest(words: Sequence[str], files: Iterable[Path]) -> str:
    digest = hashlib.sha256(repr(words).encode())
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _read_stamp(stamp: Path) -> dict[str, str]:
    try:
        return dict(json.loads(stamp.read_text()))
    except (OSError, ValueError):
        return {}


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Lanes that start together must not both install."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = path.open("w")
    except OSError as error:
        raise LaneError(f"cannot write {path} ({error.strerror}); try nox --envdir") from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
