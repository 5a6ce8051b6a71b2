"""An engine in a process of its own, so that a crash, a hang and its memory all end with it."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import psutil

from .._model.errors import EngineCrash, UsageError
from .._model.options import patience
from .._model.requests import Chat, Prompt, Refusal, Tokens
from .._model.scenario import Scenario, Trace, submits
from .._model.scores import Scores
from .._model.side import Dialect, EngineInfo, Feature, Layout, Setup, Side
from .._secrets import Secrets
from .emulation import noting_references
from .engine_log import EngineLog
from .interface import Driver
from .interpreter import python_for

# A first boot may download and compile.
_BOOT_SECONDS = 3600
_CLOSE_SECONDS = 30


class EngineProcess(Driver):
    def __init__(
        self, side: Side, *, log: Path, timeout: float, secrets: Secrets, references: set[str]
    ) -> None:
        self._timeout = timeout
        self._busy = False
        self._tree: set[psutil.Process] = set()
        with contextlib.ExitStack() as kept, contextlib.ExitStack() as handed_over:
            python, env = kept.enter_context(python_for(side))
            env = kept.enter_context(noting_references(env, references))
            self._log = kept.enter_context(contextlib.closing(EngineLog(log, secrets)))
            self._calls, theirs = multiprocessing.Pipe()
            lifeline, held = multiprocessing.Pipe(duplex=False)
            for ours in (self._calls, held):
                kept.enter_context(ours)
            fds = [handed_over.enter_context(end).fileno() for end in (theirs, lifeline)]
            self._process = subprocess.Popen(
                [python, "-P", "-u", "-m", f"{__package__}.child", *map(str, fds)],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=self._log.descriptor,
                stderr=self._log.descriptor,
                pass_fds=fds,
                start_new_session=True,
            )
            self._resources = kept.pop_all()
        try:
            self._call("boot", side, timeout=max(timeout, _BOOT_SECONDS))
            self._note_descendants()
        except BaseException:
            self.close()
            raise

    def info(self) -> EngineInfo:
        return cast(EngineInfo, self._call("info"))

    def features(self) -> frozenset[Feature]:
        return frozenset(self._call("features"))

    def layout(self) -> Layout:
        return cast(Layout, self._call("layout"))

    def dialect(self) -> Dialect:
        return cast(Dialect, self._call("dialect"))

    def setup(self) -> Setup:
        return cast(Setup, self._call("setup"))

    def speculates(self) -> bool:
        return bool(self._call("speculates"))

    def tokenize(self, prompts: Sequence[Prompt | Chat]) -> list[Tokens | Refusal]:
        return list(self._call("tokenize", prompts))

    def decode(self, spans: Sequence[Tokens]) -> list[str]:
        return list(self._call("decode", spans))

    def run(self, scenario: Scenario) -> Trace:
        requests = [submit.request for submit in submits(scenario)]
        waits = (patience(self._timeout, len(r.prompt), r.max_tokens or 0) for r in requests)
        return tuple(self._call("run", scenario, timeout=max(waits, default=None)))

    def score(self, pairs: Sequence[tuple[Tokens, Tokens]], top: int) -> list[Scores | Refusal]:
        longest = max((len(prompt) + len(tokens) for prompt, tokens in pairs), default=0)
        return list(self._call("score", pairs, top, timeout=patience(self._timeout, longest)))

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
            end_session(self._process, self._tree)
            self._resources.close()

    def _note_descendants(self) -> None:
        """Once the engine has died, those outside its session can no longer be found."""
        self._tree = _members(self._process.pid, self._tree)

    def _call(self, method: str, *arguments: object, timeout: float | None = None) -> Any:
        timeout = timeout or self._timeout
        deadline = time.monotonic() + timeout
        self._log.forget()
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
                    raise EngineCrash(f"no answer in {timeout:g} s", self._log.tail())
            reply = self._calls.recv()
        except (EOFError, ConnectionError):
            code = self._process.wait()
            cause = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"code {code}"
            raise EngineCrash(f"the process ended with {cause}", self._log.tail()) from None
        if isinstance(reply, EngineCrash | UsageError):
            raise reply
        self._busy = False
        return reply


def end_session(leader: "subprocess.Popen[bytes]", known: set[psutil.Process]) -> None:
    """Kill a session's leader and all that it started, and wait until their memory is free."""
    deadline = time.monotonic() + _CLOSE_SECONDS
    while (known := _members(leader.pid, known)) and time.monotonic() < deadline:
        for process in known:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.005)
    leader.wait()


def _members(session: int, known: set[psutil.Process]) -> set[psutil.Process]:
    """The live processes of a session and of those known, with their descendants."""
    found = set(known)
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(pid) == session:
                found.add(psutil.Process(pid))
    for process in list(found):
        with contextlib.suppress(psutil.Error):
            found.update(process.children(recursive=True))
    return set(filter(_is_alive, found))


def _is_alive(process: psutil.Process) -> bool:
    try:
        # A zombie's other threads hold its memory until they have exited too.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.Error:
        return False
