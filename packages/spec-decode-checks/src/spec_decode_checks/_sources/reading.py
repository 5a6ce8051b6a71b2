"""vLLM's source, from a folder, a commit or the installed package. Nothing is written there."""

import importlib.util
import io
import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from .._model.errors import UsageError

PACKAGE = "vllm"
# What the package's compiled parts and its environment are made from.
COMPILED_FROM = (
    *("csrc", "cmake", "CMakeLists.txt", "rust", "setup.py"),
    *(f"requirements/{name}.txt" for name in ("common", "cuda", "rocm", "xpu")),
)
_BUILT = re.compile(r".*\.so(\.[\d.]+)?|vllm/(vllm-rs|_version\.py)")
# A build copies other projects' files into these.
_VENDORED = ("vllm/third_party/", "vllm/vllm_flash_attn/")
_CACHES = ("__pycache__", ".git", ".mypy_cache", ".ruff_cache", ".pytest_cache")


class Source(NamedTuple):
    folder: Path  # it holds the package
    files: dict[str, bytes]  # by their paths from there
    commit: str = ""  # if they are that commit's, and not the folder's
    ignored: frozenset[str] = frozenset()  # by git, and so no part of a branch


def in_folder(given: str | os.PathLike[str], option: str) -> Source:
    folder = Path(given).expanduser().resolve()
    if not _holds_the_package(folder):
        above = f", such as {folder.parent}" * _holds_the_package(folder.parent)
        raise UsageError(
            f"{option} {os.fspath(given)} has no {PACKAGE}/__init__.py: give the folder that "
            f"holds the package{above}"
        )
    names, ignored = set(_names_in(folder, PACKAGE, *COMPILED_FROM)), set()
    if (folder / ".git").exists():
        listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--")
        ignored = names & set(_listed(git(folder, *listing, PACKAGE, *COMPILED_FROM)))
    return _read(folder, names - ignored)._replace(ignored=frozenset(ignored))


def installed() -> Source:
    if (folder := _installed_folder()) is None:
        raise UsageError("vLLM is not installed: install it, for its dependencies and its kernels")
    return _read(folder, _names_in(folder, PACKAGE))


def checkout_around(folder: Path) -> Path:
    remedy = "go to one, or give it as --candidate-source"
    try:
        root = Path(os.fsdecode(git(folder, "rev-parse", "--show-toplevel").rstrip(b"\n")))
    except UsageError as error:
        raise UsageError(f"--base needs a checkout of vLLM ({error}): {remedy}") from None
    if not _holds_the_package(root):
        raise UsageError(f"--base needs a checkout of vLLM, and {root} is none: {remedy}")
    return root


def at_merge_base(root: Path, revision: str) -> Source:
    try:
        verify = ("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        other = git(root, *verify).decode().strip()
    except UsageError:
        raise UsageError(
            f"--base {revision!r} is no revision of {root}: give a branch, tag or commit such as "
            "origin/main, and fetch it first"
        ) from None
    try:
        commit = git(root, "merge-base", "HEAD", other).decode().strip()
    except UsageError:
        raise UsageError(
            f"HEAD and --base {revision!r} have no common commit in {root}: if the clone is "
            "shallow, run `git fetch --unshallow`"
        ) from None
    entries = _listed(git(root, "ls-tree", "-rz", commit, "--", PACKAGE, *COMPILED_FROM))
    rows = ((name, *head.split()) for head, _, name in (e.partition("\t") for e in entries))
    blobs = {name: (mode, id_) for name, mode, kind, id_ in rows if kind == "blob"}
    asked = "".join(f"{id_}\n" for _, id_ in blobs.values())
    stream, files = io.BytesIO(git(root, "cat-file", "--batch", given=asked.encode())), {}
    for name in blobs:
        files[name] = stream.read(int(stream.readline().split()[2]) + 1)[:-1]
    for link in [name for name, (mode, _) in blobs.items() if mode == "120000"]:
        target = os.path.normpath(Path(link).parent / os.fsdecode(files.pop(link)))
        files |= {link: files[target]} if target in files else {}
    if f"{PACKAGE}/__init__.py" not in files:
        raise UsageError(f"the merge base with {revision!r} has no vLLM: give a later --base")
    return Source(root, {n: files[n] for n in files if not _BUILT.fullmatch(n)}, commit)


def built_parts(reference: Source, candidate: Source) -> dict[str, Path]:
    """What a build adds, or git ignores. Both sides get the same, and the installed one wins."""
    wheel, ignored = _installed_folder(), reference.ignored | candidate.ignored
    own = {
        name for s in (reference, candidate) if s.commit or s.folder != wheel for name in s.files
    }
    return {
        name: folder / name
        for folder in filter(None, (reference.folder, candidate.folder, wheel))
        for name in _names_in(folder, PACKAGE)
        if _BUILT.fullmatch(name)
        or (
            name not in own
            and (name.startswith(_VENDORED) or (name in ignored and folder != wheel))
        )
    }


def git(folder: Path, *arguments: str, given: bytes = b"") -> bytes:
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(command, input=given, capture_output=True)
    except OSError as error:
        raise UsageError(f"cannot run git: {error.strerror}") from None
    if done.returncode:
        raise UsageError(f"git in {folder} says: {os.fsdecode(done.stderr).strip()}")
    return done.stdout


def _listed(output: bytes) -> list[str]:
    return [os.fsdecode(entry) for entry in output.split(b"\0") if entry]


def _holds_the_package(folder: Path) -> bool:
    return (folder / PACKAGE / "__init__.py").is_file()


def _installed_folder() -> Path | None:
    """A wheel's, even if the current folder has a package of that name."""
    wheels = (each for each in metadata.distributions(name=PACKAGE) if each.read_text("RECORD"))
    folders = [Path(str(wheel.locate_file(""))) for wheel in wheels]
    with suppress(ValueError):
        if (spec := importlib.util.find_spec(PACKAGE)) and spec.origin:
            folders.append(Path(spec.origin).parents[1])
    return next((folder.resolve() for folder in folders if _holds_the_package(folder)), None)


def _names_in(folder: Path, *parts: str) -> Iterator[str]:
    for part in parts:
        if (folder / part).is_file():
            yield part
        for parent, children, names in os.walk(folder / part, followlinks=True):
            skipped = (*_CACHES, "target") if "Cargo.toml" in names else _CACHES
            children[:] = [child for child in children if child not in skipped]
            place = Path(parent).relative_to(folder).as_posix()
            yield from (f"{place}/{name}" for name in names)


def _read(folder: Path, names: Iterable[str]) -> Source:
    paths = {name: folder / name for name in names if not _BUILT.fullmatch(name)}
    try:
        return Source(folder, {n: path.read_bytes() for n, path in paths.items() if path.is_file()})
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
