"""Keep a directory equal to a layout, while other processes read it."""

from __future__ import annotations

import marshal
import os
import shutil
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from ._layout import Layout
from ._runtime.view import BIN, SITE, STATE

if TYPE_CHECKING:
    from ._runtime.view import State


class Directory:
    def __init__(self, root: str) -> None:
        self.root = root
        self.site = os.path.join(root, SITE)
        self.bin = os.path.join(root, BIN)
        # Folders are filled and emptied here. It is reused, since `rmdir` can wait for the disk.
        self._spare = os.path.join(root, "spare")
        self._written = Layout()
        self._stamp = 0
        self._state_file: str | None = None

    def create(self, sitecustomize: str) -> None:
        os.mkdir(self.root, 0o700)
        os.mkdir(self.site)
        self._written = Layout()
        self._replace(os.path.join(self.site, "sitecustomize.py"), sitecustomize.encode())

    def destroy(self) -> None:
        # Renamed first, so that a child which is still writing bytecode cannot keep it alive.
        doomed = f"{self.root}.removed"
        try:
            os.rename(self.root, doomed)
        except OSError:
            doomed = self.root
        shutil.rmtree(doomed, ignore_errors=True)

    def update(self, layout: Layout) -> None:
        """Every step is atomic and noted once done, so a later call can undo one that failed."""
        self._stamp = max(self._stamp, int(time.time())) + 1
        written = self._written
        for path, text in layout.files.items():
            if written.files.get(path) != text:
                self._replace(path, text.encode())
                written.files[path] = text
        self._write_state(layout.state)
        for path in written.folders.keys() - layout.folders.keys():
            self._remove_folder(path)
            del written.folders[path]
        for path, files in layout.folders.items():
            if path not in written.folders:
                self._create_folder(path, files)
            else:
                for name, text in files.items() - written.folders[path].items():
                    self._replace(os.path.join(path, name), text.encode())
            written.folders[path] = files
        for path in written.files.keys() - layout.files.keys():
            self._remove_file(path)
            del written.files[path]
        # Readers cache by this time. The file system's clock is too coarse to tell changes apart.
        os.utime(self.site, (self._stamp, self._stamp))

    def _write_state(self, state: State) -> None:
        # Under a new name each time: a rename over an existing file makes ext4 wait for the disk.
        path = os.path.join(self.root, f"{STATE}{self._stamp}")
        self._replace(path, marshal.dumps({**state}))
        previous, self._state_file = self._state_file, path
        if previous:
            self._remove_file(previous)

    def _replace(self, path: str, content: bytes) -> None:
        scratch = os.path.join(self.root, "scratch")
        _write(scratch, content)
        if os.path.dirname(path) == self.bin:
            os.makedirs(self.bin, exist_ok=True)
            os.chmod(scratch, 0o755)
        elif path.endswith(".py"):
            # Bytecode is trusted if the size and the second match those of the source.
            os.utime(scratch, (self._stamp or time.time(),) * 2)
        os.replace(scratch, path)

    def _create_folder(self, path: str, files: dict[str, str]) -> None:
        with suppress(FileExistsError):
            os.mkdir(self._spare)
        for name, text in files.items():
            _write(os.path.join(self._spare, name), text.encode())
        os.rename(self._spare, path)

    def _remove_folder(self, path: str) -> None:
        with suppress(FileNotFoundError):
            if os.path.exists(self._spare):
                shutil.rmtree(self._spare)
            os.rename(path, self._spare)
            for name in self._written.folders[path]:
                os.unlink(os.path.join(self._spare, name))

    def _remove_file(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(path)
        if path.endswith(".py"):
            shutil.rmtree(os.path.join(self.site, "__pycache__"), ignore_errors=True)


def _write(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)
