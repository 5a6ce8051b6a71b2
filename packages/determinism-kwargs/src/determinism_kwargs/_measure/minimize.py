"""Search for the settings under which a flaky command stops failing."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import comb
from typing import Any, NamedTuple

from .._profile import Setting
from .investigation import ExperimentError, Investigation
from .search import NOTHING, Names

ENOUGH_FAILURES = 5  # More would sharpen the confidence little.
_LEVEL = 0.95
# Python's message for an argument passed twice, and our own for a conflict in `Profile.merge`.
_REFUSAL = re.compile(r"multiple values for keyword argument ('\w+')|without\((.*?)\)\.merge")


class Outcome(NamedTuple):
    failure: str | None  # How the command ended, unless it passed.
    asked: bool
    output: str


@dataclass
class _Tally:
    runs: int = 0
    failures: int = 0


def chance_of_luck(failures: int, runs: int, passes: int) -> float:
    """Fisher's exact test: how often useless settings would get none of the failures."""
    return comb(runs, failures) / comb(runs + passes, failures)


def failure_rate_bound(passes: int) -> float:
    """The highest failure rate that this many passes in a row leave plausible."""
    return float(1 - (1 - _LEVEL) ** (1 / passes))


class Minimize(Investigation):
    tool = "minimize"

    def __init__(
        self,
        command: Sequence[str],
        *,
        platform: str,
        candidates: Sequence[Setting],
        execute: Callable[[Sequence[Setting]], Outcome],
        runs: int,
    ) -> None:
        super().__init__(platform, candidates, {})
        self.last_failure = ""
        self._command = list(command)
        self._execute = execute
        self._runs = runs
        self._tallies: dict[Names, _Tally] = {}
        self._ever_asked = False

    def _suffices(self, names: Names) -> bool:
        names -= self._given
        if names in self._tallies:
            return not self._tallies[names].failures
        tally = self._tallies[names] = _Tally()
        # One failure disproves a set. The baseline goes on, to learn how often the command fails.
        while tally.runs < self._runs and tally.failures < (1 if names else ENOUGH_FAILURES):
            self.on_progress(f"{self._spell(names)}: run {tally.runs + 1} of up to {self._runs}")
            outcome = self._execute(self._profile(names).settings)
            self._require_request(outcome)
            if outcome.failure and (own := _refused(outcome.output) & names):
                # The command passes these itself. That failure says nothing about the others.
                self._given |= own
                del self._tallies[names]
                return self._suffices(names)
            tally.runs += 1
            if outcome.failure:
                tally.failures += 1
                self.last_failure = "\n".join(outcome.output.splitlines()[-25:])
        return not tally.failures

    def _require_request(self, outcome: Outcome) -> None:
        self._ever_asked |= outcome.asked
        if not self._ever_asked:
            output = "\n".join(outcome.output.splitlines()[-25:])
            raise ExperimentError(
                f"The command {outcome.failure or 'passed'} and never asked for the settings, so "
                "they cannot affect it. It must call determinism_kwargs() or profile(), or use the "
                "`determinism` fixture, in a process that inherits its environment."
                + (f" Its last output:\n{output}" if output else "")
            )

    def _guesses(self) -> list[Names]:
        # A wrong guess costs a few runs and a right one costs them all, so start small.
        return [frozenset({name}) for name in self._open]

    def _confidence(self) -> float | None:
        if self.status != "found":
            return None
        baseline = self._tallies[NOTHING]
        luck = chance_of_luck(baseline.failures, baseline.runs, self._runs)
        # Every set that was tried had its chance to be lucky.
        return max(0.0, 1 - luck * (len(self._tallies) - 1))

    def _conclusion(self) -> str:
        baseline, found = self._tallies[NOTHING], self._search.best
        before = f"Without settings the command failed {baseline.failures} of {baseline.runs} runs"
        bound = f"below {failure_rate_bound(self._runs):.0%} ({_LEVEL:.0%} bound)"
        if found is None:
            return (
                f"Nothing suffices. {before}, and it also fails under each candidate and under all "
                "of them together. The cause may not be numerical."
            )
        if not found:
            return f"Nothing is needed. {before}, so its failure rate is {bound}. See --runs."
        confidence = self._confidence() or 0.0
        return (
            f"Needed: {self._spell(found)}. {before}; with these it passed all {self._runs}, so "
            f"its failure rate is now {bound}. "
            f"Confidence that they help: {min(confidence, 0.999):.1%}."
            + (" That is too low to rely on: raise --runs." if confidence < _LEVEL else "")
        )

    def _evidence(self, setting: Setting) -> dict[str, Any]:
        found = self._search.best
        known = found is not None and setting.name not in self._given
        without = self._tallies.get((found or NOTHING) - {setting.name}) if known else None
        return {
            "runs_without": without and without.runs,
            "failures_without": without and without.failures,
        }

    def _details(self) -> dict[str, Any]:
        passed = self._search.best is not None
        return {
            "command": self._command,
            "runs": self._runs,
            "confidence": self._confidence(),
            "failure_rate_below": failure_rate_bound(self._runs) if passed else None,
            "trials": [
                {"settings": self._in_order(names), "runs": tally.runs, "failures": tally.failures}
                for names, tally in self._tallies.items()
            ],
        }


def _refused(output: str) -> set[str]:
    quoted = " ".join(twice + conflict for twice, conflict in _REFUSAL.findall(output))
    return set(re.findall(r"'(\w+)'", quoted))
