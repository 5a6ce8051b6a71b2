"""The file in which all pytest processes on the machine record their claims.

A claim is alive while its owner holds a lock file, which the kernel releases however the owner
ends, or while any process of its test remains.
"""

import fcntl
import json
import os
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from accelerator_matrix import _process_tree
from accelerator_matrix._leases.policy import Claim, LeaseError

FORMAT_VERSION = 1
FOLDER_VARIABLE = "ACCELERATOR_MATRIX_LEDGER"
# Not the temporary directory: nox, tox and CI runners give each job its own.
_DEFAULT_FOLDER = "/tmp/accelerator-matrix"
_EVERYONE = 0o666
# A process cannot test its own record lock, and would lose it by trying.
_owned_here: set[int] = set()


class Ledger:
    def __init__(self) -> None:
        self.folder = Path(os.environ.get(FOLDER_VARIABLE) or _DEFAULT_FOLDER).absolute()
        self._file = self.folder / "ledger.json"

    def version(self) -> tuple[int, int] | None:
        """A value that changes when the ledger does, and costs little to poll."""
        with suppress(FileNotFoundError):
            stat = self._file.stat()
            return stat.st_ino, stat.st_mtime_ns
        return None

    @contextmanager
    def owning(self, claim: Claim) -> Iterator[None]:
        """Keep the claim alive. On leaving, drop it unless processes of its test remain."""
        with self._explaining_errors():
            if not self.folder.is_dir():
                self.folder.mkdir(parents=True, exist_ok=True)
                with suppress(PermissionError):
                    self.folder.chmod(0o777)  # The machine's users share its devices.
            path = self._owner_file(claim)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        try:
            with self._explaining_errors():
                os.fchmod(descriptor, _EVERYONE)
                # A record lock, because a forked test would inherit filelock's kind.
                fcntl.lockf(descriptor, fcntl.LOCK_EX)
            _owned_here.add(claim.mark)
            yield
        finally:
            _owned_here.discard(claim.mark)
            os.close(descriptor)
            path.unlink(missing_ok=True)
            with suppress(LeaseError), self.claims():
                pass

    @contextmanager
    def claims(self) -> Iterator[list[Claim]]:
        """The live claims in order of arrival, locked. Changes to the list are saved."""
        lock = FileLock(self.folder / "ledger.lock", mode=_EVERYONE)
        with self._explaining_errors(), lock.acquire(poll_interval=0.002):
            before = self._file.read_text() if self._file.exists() else ""
            claims = list(filter(self._is_alive, self._parse(before)))
            yield claims
            after = json.dumps(
                {"format_version": FORMAT_VERSION, "claims": [vars(claim) for claim in claims]}
            )
            if after != before:
                self._write(after)

    def _parse(self, text: str) -> list[Claim]:
        if not text:
            return []  # Also what a power cut can leave, and no holder outlives that.
        try:
            document = json.loads(text)
            version = document["format_version"]
            if version == FORMAT_VERSION:
                return [Claim(**entry) for entry in document["claims"]]
            problem = f"has format version {version!r}, and this release reads {FORMAT_VERSION}"
        except (KeyError, TypeError, ValueError):
            problem = "is damaged"
        raise LeaseError(f"{self._file} {problem}. Delete it while no leased test runs.")

    def _write(self, text: str) -> None:
        descriptor, name = tempfile.mkstemp(dir=self.folder)
        draft = Path(name)
        try:
            with os.fdopen(descriptor, "w") as file:
                os.fchmod(descriptor, _EVERYONE)
                file.write(text)
            draft.replace(self._file)
        finally:
            draft.unlink(missing_ok=True)

    def _owner_file(self, claim: Claim) -> Path:
        return self.folder / f"{claim.mark:x}.owner"

    def _has_owner(self, claim: Claim) -> bool:
        if claim.mark in _owned_here:
            return True
        try:
            with self._owner_file(claim).open() as file:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except (BlockingIOError, PermissionError):
            return True
        self._owner_file(claim).unlink(missing_ok=True)
        return False

    def _is_alive(self, claim: Claim) -> bool:
        if self._has_owner(claim):
            return True
        # The owner's watchdog ends these too, but it may have been killed as well.
        orphans = _process_tree.members([claim.mark])
        _process_tree.send(orphans, signal.SIGKILL)
        return bool(orphans)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise LeaseError(
                f"Cannot use the lease ledger in {self.folder}: {error}. "
                f"Set {FOLDER_VARIABLE} to a folder that all runs on this machine can write."
            ) from None
