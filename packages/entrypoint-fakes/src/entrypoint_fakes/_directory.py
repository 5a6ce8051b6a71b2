"""Keep a directory equal to a layout, while other processes read it."""

import marshal
import os
import shutil
import time
from contextlib import suppress

from ._layout import Layout
from ._runtime.view import BIN, SITE, STATE


class Directory:
    def __init__(self, root: str) -> None:
        self.root = root
        self.site = os.path.join(root, SITE)
        self.bin = os.path.join(root, BIN)
        self._scratch = os.path.join(root, "scratch")
        self._written = Layout()
        self._stamp = 0

    def create(self, sitecustomize: str) -> None:
        os.mkdir(self.root, 0o700)
        os.mkdir(self.site)
        os.mkdir(self.bin)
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
        """Every step is atomic and noted once done, so the next call mends an interrupted one."""
        self._stamp = max(self._stamp, int(time.time())) + 1
        written = self._written
        for path, text in layout.files.items():
            if written.files.get(path) != text:
                self._replace(path, text.encode())
                written.files[path] = text
        self._replace(os.path.join(self.root, STATE), marshal.dumps({**layout.state}))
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

    def _replace(self, path: str, content: bytes) -> None:
        scratch = f"{self._scratch}-file"
        _write(scratch, content)
        if path.endswith(".py"):
            # Bytecode is trusted if the size and the second match those of the source.
            os.utime(scratch, (self._stamp or time.time(),) * 2)
        elif os.path.dirname(path) == self.bin:
            os.chmod(scratch, 0o755)
        os.replace(scratch, path)

    def _create_folder(self, path: str, files: dict[str, str]) -> None:
        scratch = f"{self._scratch}-{self._stamp}"
        os.mkdir(scratch)
        try:
            for name, text in files.items():
                _write(os.path.join(scratch, name), text.encode())
            os.rename(scratch, path)
        except BaseException:
            shutil.rmtree(scratch, ignore_errors=True)
            raise

    def _remove_folder(self, path: str) -> None:
        scratch = f"{self._scratch}-{self._stamp}"
        with suppress(FileNotFoundError):
            os.rename(path, scratch)
            for name in self._written.folders[path]:
                os.unlink(os.path.join(scratch, name))
            os.rmdir(scratch)

    def _remove_file(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(path)
        if path.endswith(".py"):
            shutil.rmtree(os.path.join(self.site, "__pycache__"), ignore_errors=True)


def _write(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)
