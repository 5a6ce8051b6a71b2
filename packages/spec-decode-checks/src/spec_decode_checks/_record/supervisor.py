"""Asking a candidate that may crash: note the crash, start it again and go on."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec

from .._engine import Completion, Engine, Refusal, Request
from .._errors import EngineCrash
from .._recording import CandidateRecording, Case, Crash, Trial
from .source import Source

_Result = TypeVar("_Result")

_MOST_CRASHES_A_CHECK = 4


class GaveUp(Exception):
    """The candidate cannot be asked anything more."""


class Supervisor:
    def __init__(self, source: Source, recording: CandidateRecording) -> None:
        self._source = source
        self._recording = recording
        self._engine: Engine | None = None

    def call(
        self, check: str, action: Callable[[Engine], _Result], requests: Sequence[Request] = ()
    ) -> _Result | None:
        """Return None if the engine crashed."""
        engine = self._running()
        try:
            return action(engine)
        except EngineCrash as crash:
            self._note(check, crash, requests)
            return None

    def ask(self, cases: Sequence[Case]) -> list[Trial]:
        """Return nothing if the engine crashed, or has done so too often in this check."""
        crashed = [crash.check for crash in self._recording.crashes]
        if not cases or crashed.count(cases[0].check) >= _MOST_CRASHES_A_CHECK:
            return []
        identity = self._recording.identity
        requests = [case.request for case in cases]
        if identity is not None and not identity.first_logprobs:
            requests = [msgspec.structs.replace(request, logprobs=None) for request in requests]
        check = cases[0].check
        answers = self._generate(check, requests)
        if answers is None:
            self._shrink(check, requests)
            return []
        trials = [Trial(*pair) for pair in zip(cases, answers, strict=True)]
        self._recording.trials += trials
        return trials

    def close(self) -> None:
        if self._engine is not None:
            engine, self._engine = self._engine, None
            engine.close()

    def _generate(
        self, check: str, requests: Sequence[Request]
    ) -> list[Completion | Refusal] | None:
        return self.call(check, lambda engine: engine.generate(requests), requests)

    def _shrink(self, check: str, requests: Sequence[Request]) -> None:
        """Try a new crash's requests one by one, smallest first. That costs one boot at most."""
        *earlier, crash = self._recording.crashes
        if len(requests) == 1 or any(other.signature == crash.signature for other in earlier):
            return
        for request in sorted(requests, key=lambda r: len(r.prompt) + (r.max_tokens or 0))[:8]:
            if self._generate(check, [request]) is None:
                return

    def _running(self) -> Engine:
        if self._engine is None:
            try:
                self._engine = self._source.open()
            except EngineCrash as crash:
                if not self._recording.crashes:
                    self._note("start", crash, ())
                raise GaveUp(f"The run ended early, with no candidate: {crash.summary}") from None
        return self._engine

    def _note(self, check: str, crash: EngineCrash, requests: Sequence[Request]) -> None:
        self.close()
        self._recording.crashes.append(
            Crash(
                check=check,
                summary=crash.summary,
                traceback=crash.traceback,
                requests=tuple(requests),
            )
        )
