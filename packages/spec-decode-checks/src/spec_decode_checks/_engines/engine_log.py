"""An engine's output, on its way to the log file without its secrets."""

import contextlib
import os
import select
import threading
from pathlib import Path

from .._secrets import Secrets

_TAIL_CHARACTERS = 6000
_CHUNK_BYTES = 2**16


class EngineLog:
    def __init__(self, path: Path, secrets: Secrets) -> None:
        self._file = path.open("ab", buffering=0)
        self._secrets = secrets
        self._source, self.descriptor = os.pipe()
        os.set_blocking(self._source, False)
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._unfinished_line = b""
        self._tail = ""
        self._copier = threading.Thread(target=self._copy, daemon=True)
        self._copier.start()

    def forget(self) -> None:
        """Start the tail anew."""
        self._drain()
        self._tail = ""

    def tail(self) -> str:
        self._drain(to_the_end=True)
        return self._tail

    def close(self) -> None:
        # Not by the end of the pipe, which a stray grandchild can hold open.
        self._closing.set()
        os.close(self.descriptor)
        self._copier.join()
        self._drain(to_the_end=True)
        os.close(self._source)
        self._file.close()

    def _copy(self) -> None:
        poller = select.poll()
        poller.register(self._source, select.POLLIN)
        while not self._closing.is_set():
            poller.poll(200)
            self._drain()

    def _drain(self, to_the_end: bool = False) -> None:
        """Whole lines only, so that no secret is cut in two."""
        with self._lock:
            waiting = self._unfinished_line
            with contextlib.suppress(BlockingIOError):
                waiting += os.read(self._source, _CHUNK_BYTES)  # all that a pipe holds
            end = len(waiting) if to_the_end else max(map(waiting.rfind, (b"\n", b"\r"))) + 1
            text = self._secrets.mask(waiting[:end].decode(errors="replace"))
            self._unfinished_line = waiting[end:]
            self._tail = (self._tail + text)[-_TAIL_CHARACTERS:]
            # A full disk must not block the engine, which would look like a hang.
            with contextlib.suppress(OSError):
                self._file.write(text.encode())
