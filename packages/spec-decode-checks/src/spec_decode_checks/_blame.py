"""From a branch's failures to the hunks at fault.

One failure is shrunk, and hunks are reverted until it is gone. The failed checks then run again
without those hunks: all that no longer fails has that one cause, and the rest is taken up anew.
"""

import time
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from functools import cache

from msgspec.structs import replace

from ._checks._resend import resent
from ._engines.launch import Launcher
from ._findings.causes import Cause, estimates, unexplained, with_estimates
from ._findings.comparison import Comparison
from ._findings.failures import Failure
from ._model.errors import UsageError
from ._model.kinds import DRAWN
from ._model.prompts import Prompts
from ._model.requests import is_deterministic
from ._model.workload import Progress
from ._reference import record_reference
from ._runner.candidate import record_candidate
from ._search.replayer import OUT_OF_TIME, Replayer
from ._search.shrinker import fewest
from ._search.triage import Triage
from ._sources.branch import Branch
from ._sources.hunks import Edit

_Edits = frozenset[Edit]
_MOST_TRIED = 3


class Blame:
    """It stands in for a `Triage`."""

    def __init__(
        self,
        branch: Branch,
        prompts: Prompts,
        minutes: float,
        known: Collection[str] | None,
    ) -> None:
        """`known` is None without a file of known findings."""
        self._branch, self._known = branch, known
        self._prompts = prompts
        self._seconds, self._deadline = 60 * minutes, 0.0
        self._causes: list[Cause] = []
        self._open: list[Failure] = []
        self._remark = ""

    def add(self, failures: Sequence[Failure]) -> None:
        self._open += unexplained(self._causes, failures)

    def causes(self) -> list[Cause]:
        guesses = with_estimates([], self._open)
        for guess in guesses:
            guess.remark = self._remark and f"not shrunk, since {self._remark}"
        return [*self._causes, *guesses]

    def interrupt(self) -> None:
        self._remark = "the run was interrupted"

    def shrink(self, replayer: Replayer, progress: Progress) -> None:
        self._deadline = time.monotonic() + self._seconds
        self._reference, self._drawn = replayer.as_given[0], replayer.drawn
        self._show = progress
        reverted: _Edits = frozenset()
        while self._open and self._left > 0:
            cause, triage = self._one_cause(replayer)
            is_known = cause.id in (self._known or ())
            edits = None if is_known else self._at_fault(cause, triage, replayer.judged, reverted)
            if not edits:
                cause.hunks = None if edits is None else []
                # It stays a finding where the user lists such bugs as known.
                cause.reference_has_it |= edits is not None and self._known is None
                self._settle(cause, [*cause.failures, *filter(cause.explains, self._open)])
                continue
            cause.hunks = [edit.as_hunk() for edit in sorted(edits)]
            reverted |= edits
            is_all = len(reverted) == len(self._branch.edits)
            is_all &= replayer.as_given[1].has_the_references_arguments
            if is_all or not unexplained([cause], self._open):
                self._settle(cause, self._open)
                continue
            launcher = self._branch.without(reverted)
            if again := self._again(launcher, replayer.judged, self._open):
                # What fails only now is due to the reverting, or lay behind a crash.
                before = {(failure.check, failure.symptom) for failure in self._open}
                left = [f for f in again.failures if (f.check, f.symptom) in before]
                staying = {(failure.check, failure.symptom) for failure in left}
                self._settle(cause, [f for f in self._open if (f.check, f.symptom) not in staying])
                self._open = unexplained([c for c in self._causes if not c.hunks], left)
                replayer = Replayer(self._reference, launcher, again, self._drawn)
            else:
                self._settle(cause, cause.failures)
        self._remark = OUT_OF_TIME * bool(self._seconds)

    @property
    def _left(self) -> float:
        return self._deadline - time.monotonic()

    def _progress(self, step: str, share: float = 0) -> None:
        self._show(step, 1 - max(self._left, 0) / self._seconds)

    def _settle(self, cause: Cause, failures: Sequence[Failure]) -> None:
        same = (c for c in self._causes if (c.id, c.is_shared) == (cause.id, cause.is_shared))
        if (kept := next(same, cause)) is cause:
            self._causes.append(cause)
        elif cause.hunks:
            kept.hunks = list(dict.fromkeys([*(kept.hunks or ()), *cause.hunks]))
        kept.failures = list(dict.fromkeys([*kept.failures, *failures]))
        done = set(kept.failures)
        self._open = [failure for failure in self._open if failure not in done]

    def _one_cause(self, replayer: Replayer) -> tuple[Cause, Triage]:
        """The first that shrinks, of those that are quickest to try."""
        tried = []
        for guess in sorted(estimates(self._open), key=_cost)[:_MOST_TRIED]:
            triage = Triage(max(self._left, 0) / 120, self._known or (), wants_one=True)
            triage.add(guess.failures)
            triage.shrink(replayer, self._progress)
            tried += [(cause, triage) for cause in triage.causes()]
            if any(cause.is_shrunk for cause, _ in tried):
                break
        return max(tried, key=lambda pair: pair[0].is_shrunk)

    def _at_fault(
        self, cause: Cause, triage: Triage, judged: Comparison, reverted: _Edits
    ) -> _Edits | None:
        """The fewest without which it is gone. Empty: the base has it too. None: not known."""
        suspects = [edit for edit in self._branch.edits if edit not in reverted]

        @cache
        def is_gone_without(edits: _Edits) -> bool | None:
            if self._left <= 0:
                return None
            self._progress(f"reverting {len(edits)} of {len(suspects)} hunks")
            launcher = self._branch.without(reverted | edits)
            if cause.recurs_surely:
                with closing(Replayer(self._reference, launcher, judged, self._drawn)) as trial:
                    return triage.is_gone(cause, trial)
            again = self._again(launcher, judged, cause.at_home)
            if again is None or (not cause.smallest.crash and any(f.crash for f in again.failures)):
                return None
            return not any(map(cause.is_like, again.failures))

        # What does not come again would seem to be gone without any hunk.
        if not cause.recurs_surely and is_gone_without(frozenset()) is not False:
            return None
        if not (is_gone := is_gone_without(frozenset(suspects))):
            return None if is_gone is None else frozenset()
        kept = fewest(suspects, lambda some: bool(is_gone_without(frozenset(some))))
        return frozenset(kept) or None

    def _again(
        self, candidate: Launcher, judged: Comparison, failures: Sequence[Failure]
    ) -> Comparison | None:
        checks = resent(judged.candidate, {failure.source for failure in failures})
        workload = replace(judged.candidate.workload, checks=tuple(check.name for check in checks))
        sides = [launcher.under(self._drawn) for launcher in (self._reference, candidate)]

        def progress(step: str, share: float) -> None:
            self._progress(f"with hunks reverted, {step}", share)

        with suppress(UsageError):
            recording = record_candidate(sides[1], workload, self._prompts, progress, checks)
            reference = record_reference(sides[0], recording, progress)
            return Comparison(reference, recording, judged.thresholds)
        return None


def _cost(guess: Cause) -> tuple[object, ...]:
    failure = guess.smallest
    is_random = bool(failure.result) and not is_deterministic(failure.case.request)
    is_slow = failure.is_of_the_whole_run or failure.kind in DRAWN
    return is_slow, bool(failure.crash), is_random, len(guess.needs), failure.size
