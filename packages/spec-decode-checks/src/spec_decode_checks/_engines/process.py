"""An engine in a process of its own, so that a crash, a hang and its memory all end with it."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import psutil

from .._engine import Completion, Engine, EngineInfo, Prompt, Refusal, Request, TokenBudget, Tokens
from .._errors import EngineCrash, UsageError
from .._scores import Scores

# A first boot may download and compile.
_BOOT_SECONDS = 3600
_CLOSE_SECONDS = 30
_LOG_TAIL_BYTES = 6000


class EngineProcess(Engine):
    def __init__(
        self,
        name: str,
        model: str,
        speculation: dict[str, Any] | None,
        kwargs: dict[str, Any],
        *,
        log: Path,
        timeout: float,
    ) -> None:
        self._log = log.open("a+b", buffering=0)
        self._timeout = timeout
        self._busy = False
        self._tree: set[psutil.Process] = set()
        self._calls, theirs = multiprocessing.Pipe()
        lifeline, self._lifeline = multiprocessing.Pipe(duplex=False)
        fds = (theirs.fileno(), lifeline.fileno())
        with theirs, lifeline:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", f"{__package__}.child", *map(str, fds)],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(p or "." for p in sys.path)},
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=fds,
                start_new_session=True,
            )
        try:
            self._call(
                "boot", name, model, speculation, kwargs, timeout=max(timeout, _BOOT_SECONDS)
            )
            self._note_descendants()
        except BaseException:
            self.close()
            raise

    def info(self) -> EngineInfo:
        return cast(EngineInfo, self._call("info"))

    def tokenize(self, prompts: Sequence[Prompt]) -> list[Tokens | Refusal]:
        return list(self._call("tokenize", prompts))

    def decode(self, spans: Sequence[Tokens]) -> list[str]:
        return list(self._call("decode", spans))

    def generate(self, requests: Sequence[Request]) -> list[Completion | Refusal]:
        return list(self._call("generate", requests))

    def score(self, pairs: Sequence[tuple[Tokens, Tokens]], top: int) -> list[Scores | Refusal]:
        return list(self._call("score", pairs, top))

    def _token_budget(self) -> TokenBudget | None:
        return cast(TokenBudget | None, self._call("_token_budget"))

    def _profile_run(self) -> None:
        self._call("_profile_run")

    def close(self) -> None:
        """Return only when the whole tree is gone, so that the next engine has the device."""
        if self._calls.closed:
            return
        try:
            self._note_descendants()
            if not self._busy:
                with contextlib.suppress(EngineCrash):
                    self._call("close", timeout=_CLOSE_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            for process in self._tree:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.wait()
            deadline = time.monotonic() + _CLOSE_SECONDS
            while any(map(_runs, self._tree)) and time.monotonic() < deadline:
                time.sleep(0.02)
            self._calls.close()
            self._lifeline.close()
            self._log.close()

    def _note_descendants(self) -> None:
        """Once the engine has died, those outside its process group can no longer be found."""
        if self._process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._tree.update(psutil.Process(self._process.pid).children(recursive=True))

    def _call(self, method: str, *arguments: object, timeout: float | None = None) -> Any:
        timeout = timeout or self._timeout
        deadline = time.monotonic() + timeout
        log_start = self._log_size()
        self._busy = True
        try:
            self._calls.send((method, arguments))
            # Polled, since a grandchild can hold the pipe open after the engine's death.
            while not self._calls.poll(0.2):
                if self._process.poll() is not None:
                    raise EOFError
                if time.monotonic() > deadline:
                    self._process.send_signal(signal.SIGUSR1)
                    time.sleep(1)  # for the stack to reach the log
                    raise EngineCrash(f"no answer in {timeout:g} s", self._log_since(log_start))
            reply = self._calls.recv()
        except (EOFError, ConnectionError):
            code = self._process.wait()
            cause = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"code {code}"
            raise EngineCrash(
                f"the process ended with {cause}", self._log_since(log_start)
            ) from None
        if isinstance(reply, EngineCrash | UsageError):
            raise reply
        self._busy = False
        return reply

    def _log_size(self) -> int:
        return os.fstat(self._log.fileno()).st_size

    def _log_since(self, start: int) -> str:
        start = max(start, self._log_size() - _LOG_TAIL_BYTES)
        return os.pread(self._log.fileno(), _LOG_TAIL_BYTES, start).decode(errors="replace")


def _runs(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
