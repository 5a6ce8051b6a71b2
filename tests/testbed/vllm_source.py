"""The installed vLLM's source: its own tests, a checkout, and a copy with one line changed."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from importlib import metadata
from pathlib import Path
from types import ModuleType

from filelock import FileLock

CACHE = Path(__file__).resolve().parents[2] / ".cache"
# Not the package itself, which would shadow the installed one.
UNPACKED = {"tests", "examples", "benchmarks", "tools", "pyproject.toml"}


def its_own_tests() -> Path:
    """A folder with `tests/` as in the release's source distribution, downloaded once."""
    release = metadata.version("vllm")
    folder = CACHE / f"vllm-{release}-tests"
    CACHE.mkdir(exist_ok=True)
    with FileLock(f"{folder}.lock"), tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        if not folder.exists():
            index = [f"--index-url={url}" for url in os.environ.get("PIP_INDEX_URL", "").split()]
            find = [sys.executable, "-m", "unearth", "--no-binary", f"vllm=={release}", *index]
            subprocess.run([*find, "--download", scratch], check=True, stdout=subprocess.DEVNULL)
            with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                wanted = [each for each in archive if UNPACKED & {*Path(each.name).parts[1:2]}]
                archive.extractall(scratch, wanted, filter="data")
            Path(scratch, f"vllm-{release}").rename(folder)
    return folder


def with_a_slip(folder: Path, file: str, old: str, new: str) -> dict[str, str]:
    """The environment in which `vllm/FILE` has `new` for `old`."""
    shutil.copytree(_installed(), folder / "vllm", copy_function=os.symlink)
    (folder / "vllm" / file).unlink()
    (folder / "vllm" / file).write_text(_changed(file, old, new), "utf-8")
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))}


def checkout(folder: Path) -> Path:
    """A git repository with nothing compiled, whose branch `main` has the source."""
    built = shutil.ignore_patterns("*.so", "vllm-rs", "_version.py", "__pycache__")
    shutil.copytree(_installed(), folder / "vllm", ignore=built)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in ("init -qb main", "-c core.compression=0 add .", "-c gc.auto=0 commit -qm vLLM"):
        subprocess.run([*git, *words.split()], check=True)
    return folder


def edit(folder: Path, file: str, old: str, new: str) -> None:
    path = folder / "vllm" / file
    path.write_text(_changed(path, old, new), "utf-8")


def module_with_a_slip(folder: Path, file: str, old: str, new: str) -> ModuleType:
    """A second module made from `vllm/FILE`, beside the sound one."""
    path = Path(tempfile.mkdtemp(dir=folder), Path(file).name)
    path.write_text(_changed(file, old, new), "utf-8")
    spec = importlib.util.spec_from_file_location(f"vllm.slipped_{path.parent.name}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _installed() -> Path:
    return Path(importlib.util.find_spec("vllm").origin).parent


def _changed(file: str | Path, old: str, new: str) -> str:
    text = (_installed() / file).read_text("utf-8")
    assert text.count(old) == 1, f"{file} has {old!r} {text.count(old)} times"
    return text.replace(old, new)
