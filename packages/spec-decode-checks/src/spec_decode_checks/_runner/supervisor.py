"""Asking a candidate that may crash: note the crash, start it again and go on."""

from collections.abc import Callable
from typing import TypeVar

from .._engines.interface import Driver
from .._engines.launch import Launcher
from .._model.errors import EngineCrash, RefusedArguments
from .._model.recording import START, ScenarioRun
from .._model.scenario import Crashed, Scenario, Submit, Trace, crash_in, submits
from .traces import masked, with_masked

_Result = TypeVar("_Result")

_MOST_CRASHES_A_CHECK = 4
_MOST_TRIED_ALONE = 8


class GaveUp(Exception):
    """The candidate cannot be asked anything more. It has a message if no finding says why."""


class Supervisor:
    def __init__(self, launcher: Launcher, scenario_runs: list[ScenarioRun]) -> None:
        self._launcher = launcher
        self._scenario_runs = scenario_runs
        self._crashes: list[tuple[str, Crashed]] = []
        self._engine: Driver | None = None

    def call(
        self, check: str, action: Callable[[Driver], _Result], scenario: Scenario = ()
    ) -> _Result | None:
        """Return None if the engine crashed, or has done so too often in this check."""
        if sum(name == check for name, _ in self._crashes) >= _MOST_CRASHES_A_CHECK:
            return None
        engine = self._running()
        try:
            return action(engine)
        except EngineCrash as crash:
            self._note(check, scenario, crash)
            return None

    def run(self, check: str, scenario: Scenario) -> Trace:
        earlier = [crash for _, crash in self._crashes]
        trace = self.call(check, lambda engine: engine.run(scenario), scenario)
        if trace is not None:
            trace = tuple(masked(event, self._launcher.secrets) for event in trace)
            self._scenario_runs.append(ScenarioRun(check, scenario, trace))
            return trace
        crash = self._crashes[-1][1]
        if len(scenario) > 1 and not any(map(crash.is_like, earlier)):
            self._shrink(check, submits(scenario))
        return (crash,)

    def close(self) -> None:
        if self._engine is not None:
            engine, self._engine = self._engine, None
            engine.close()

    def _shrink(self, check: str, batch: list[Submit]) -> None:
        """Try a new crash's requests one by one, smallest first. That costs one boot at most."""
        batch.sort(key=lambda s: len(s.request.prompt) + (s.request.max_tokens or 0))
        for submit in batch[:_MOST_TRIED_ALONE]:
            if crash_in(self.run(check, (submit,))):
                return

    def _running(self) -> Driver:
        if self._engine is None:
            try:
                self._engine = self._launcher.open()
            except (EngineCrash, RefusedArguments) as error:
                if isinstance(error, EngineCrash):
                    crash = error
                elif error.crash and (self._launcher.has_the_references_arguments or self._crashes):
                    crash = error.crash
                else:
                    raise
                if not self._crashes:
                    self._note(START, (), crash)
                    raise GaveUp from None
                summary = self._launcher.secrets.mask(crash.summary)
                raise GaveUp(f"After a crash, the candidate did not start: {summary}") from None
        return self._engine

    def _note(self, check: str, scenario: Scenario, error: EngineCrash) -> None:
        self.close()
        crash = Crashed(error.summary, error.traceback)
        crash = with_masked(self._launcher.secrets, crash, "summary", "traceback")
        self._crashes.append((check, crash))
        self._scenario_runs.append(ScenarioRun(check, scenario, (crash,)))
