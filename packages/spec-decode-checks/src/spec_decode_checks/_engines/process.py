"""An engine in a process of its own, so that a crash, a hang and its memory all end with it."""

import contextlib
import os
import signal
import tempfile
import time
from collections.abc import Sequence
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, cast

from .._model.errors import EngineCrash, RefusedArguments, UsageError
from .._model.requests import Chat, Prompt, Refusal, Tokens
from .._model.scenario import Scenario, Trace, submits
from .._model.scores import Scores
from .._model.side import Description, Side
from .._model.workload import scaled_timeout
from .._secrets import Secrets
from .crashes import SCRATCH, pipe_from_workers
from .emulation import noting_references, refusal_behind
from .host import Hosts
from .interface import Driver

# A first boot may download and compile.
_BOOT_SECONDS = 3600
_CLOSE_SECONDS = 30


class EngineProcess(Driver):
    def __init__(
        self,
        side: Side,
        hosts: Hosts,
        *,
        log: Path,
        timeout: float,
        secrets: Secrets,
        references: set[str],
    ) -> None:
        self._timeout = timeout
        self._busy = False
        with contextlib.ExitStack() as kept:
            # It is read last, when the engine's processes are gone.
            variables = kept.enter_context(noting_references(os.environ | side.env, references))
            scratch = tempfile.TemporaryDirectory(prefix="spec-decode-checks-")
            variables[SCRATCH] = kept.enter_context(scratch)
            self._crashes = kept.enter_context(pipe_from_workers(scratch.name))
            key, self._host = hosts.take(side, log, secrets)
            kept.callback(hosts.give_back, key, self._host)
            self._calls = self._host.fork()
            self._resources = kept.pop_all()
        try:
            self._call("boot", side, variables, timeout=max(timeout, _BOOT_SECONDS))
            self._host.tree.note_members()
        except BaseException:
            self.close()
            raise

    def describe(self) -> Description:
        return cast(Description, self._call("describe"))

    def tokenize(self, prompts: Sequence[Prompt | Chat]) -> list[Tokens | Refusal]:
        return list(self._call("tokenize", prompts))

    def decode(self, spans: Sequence[Tokens]) -> list[str]:
        return list(self._call("decode", spans))

    def run(self, scenario: Scenario) -> Trace:
        requests = [submit.request for submit in submits(scenario)]
        waits = (scaled_timeout(self._timeout, len(r.prompt), r.max_tokens or 0) for r in requests)
        return tuple(self._call("run", scenario, timeout=max(waits, default=None)))

    def score(self, pairs: Sequence[tuple[Tokens, Tokens]], top: int) -> list[Scores | Refusal]:
        longest = max((len(prompt) + len(tokens) for prompt, tokens in pairs), default=0)
        return list(self._call("score", pairs, top, timeout=scaled_timeout(self._timeout, longest)))

    def close(self) -> None:
        """Return only when the whole tree is gone, so that the next engine has the device."""
        if self._calls.closed:
            return
        try:
            self._host.tree.note_members()
            if not self._busy:
                with contextlib.suppress(EngineCrash):
                    self._call("close", timeout=_CLOSE_SECONDS)
        finally:
            with self._calls:
                self._resources.close()

    def _call(self, method: str, *arguments: object, timeout: float | None = None) -> Any:
        timeout = timeout or self._timeout
        deadline, log = time.monotonic() + timeout, self._host.log
        log.forget()
        self._busy = True
        try:
            self._calls.send((method, arguments))
            # Polled, since a grandchild can hold the pipe open after the engine's death.
            while not (ready := wait([self._calls, self._crashes], 0.2)):
                if self._host.exit_code() is not None:
                    raise EOFError
                if time.monotonic() > deadline:
                    self._host.dump_stack()
                    time.sleep(1)  # for the stack to reach the log
                    raise EngineCrash(f"no answer in {timeout:g} s", log.tail())
            reply = (self._crashes if self._crashes in ready else self._calls).recv()
        except (EOFError, ConnectionError):
            code = self._host.exit_code(seconds=None) or 0
            cause = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"code {code}"
            raise EngineCrash(f"the process ended with {cause}", log.tail()) from None
        crash = reply.crash if isinstance(reply, RefusedArguments) else reply
        if isinstance(crash, EngineCrash) and (refusal := refusal_behind(crash, log.tail())):
            raise refusal
        if isinstance(reply, EngineCrash | UsageError):
            raise reply
        self._busy = False
        return reply
