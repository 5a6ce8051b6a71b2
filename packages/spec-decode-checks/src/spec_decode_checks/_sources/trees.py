"""Private copies of a source, from which the engines import."""

import ast
import importlib.util
import marshal
import os
import struct
import sys
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from .._storage.files import cache_folder
from .reading import PACKAGE

_BYTECODE = "__pycache__"


class Trees:
    def __init__(self, scratch: Path, built: Mapping[str, Path]) -> None:
        self._scratch, self._built, self._count = scratch, built, 0
        self._written: dict[tuple[str, bytes], str] = {}

    def write(self, files: Mapping[str, bytes], probed: Mapping[str, ast.Module] = {}) -> Path:
        self._count += 1
        tree = self._scratch / str(self._count)
        files = {name: files[name] for name in files if name.startswith(f"{PACKAGE}/")}
        folders = {name.rpartition("/")[0] for name in (*files, *self._built)}
        for folder in folders:
            (tree / folder).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            self._place(name, content, f"{tree}/{name}")
        for name in self._built.keys() - files.keys():
            (tree / name).symlink_to(self._built[name])
        private = {name.rpartition("/")[0] for name in probed}
        for folder in folders:
            _share_bytecode(tree, folder, is_private=folder in private)
        for name, module in probed.items():
            _write_bytecode(tree / name, module)
        return tree

    def _place(self, name: str, content: bytes, path: str) -> None:
        if (first := self._written.setdefault((name, content), path)) != path:
            os.link(first, path)
            return
        Path(path).write_bytes(content)
        # Python trusts bytecode whose source has the same time and size.
        os.utime(path, (stamp := 2**29 + zlib.crc32(content) % 2**30, stamp))


def variables_for(tree: Path, own: Mapping[str, str]) -> dict[str, str]:
    paths = filter(None, (str(tree), own.get("PYTHONPATH")))
    return {
        "PYTHONPATH": os.pathsep.join(paths),
        "PYTHONSAFEPATH": "1",  # or vLLM's helpers would import the checkout that we stand in
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": "",
        "PYTHONOPTIMIZE": "",
    }


def _share_bytecode(tree: Path, folder: str, is_private: bool) -> None:
    """With all other runs, since compiling vLLM would double the time of its import."""
    own, shared = tree / folder / _BYTECODE, cache_folder() / "bytecode" / folder / _BYTECODE
    if is_private:
        own.mkdir()
        for file in shared.glob("*.pyc"):
            (own / file.name).symlink_to(file)
    else:
        with suppress(OSError):  # it is slower without
            shared.mkdir(parents=True, exist_ok=True)
            own.symlink_to(shared)


def _write_bytecode(source: Path, module: ast.Module) -> None:
    path = source.parent / _BYTECODE / f"{source.stem}.{sys.implementation.cache_tag}.pyc"
    path.unlink(missing_ok=True)
    with suppress(SyntaxError):  # the engine will meet it, if it imports the file
        code, status = compile(module, source, "exec", dont_inherit=True, optimize=0), source.stat()
        stamp = struct.pack("<III", 0, int(status.st_mtime), status.st_size)
        path.write_bytes(importlib.util.MAGIC_NUMBER + stamp + marshal.dumps(code))
