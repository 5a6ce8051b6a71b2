"""Shrinking a crash. Each one costs a boot, so the smallest variants are tried first."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial

import msgspec

from .._findings.failures import Failure, site_of
from .._model.case import Case
from .._model.report import Recurrence
from .._model.requests import Request
from .._model.scenario import Scenario, Submit, submits
from .._model.traits import LONG, keeping, parameters_of, traits_of, with_short_lists
from .shrinker import Rounds, Shrinker, fewest, with_fewer_other_requests
from .variants import subsets

_MOST_ALONE = 64
_TRIES = 3
_SHORT_LENGTHS = (1, 2, 4, 8, 16, 32, 48)
_GROWTH = 1.15


class CrashShrinker(Shrinker):
    _best_came_after: tuple[Scenario, ...] = ()

    def find_needs(self) -> Rounds[None]:
        if not (case := self.original.case).scenario:
            self.best, self.is_named = replace(self.original, before=None), True
            return
        alone = (Case((submit,)) for submit in submits(case.scenario))
        singles = sorted(alone, key=lambda one: (len(traits_of(one)), one.tokens))[:_MOST_ALONE]
        if self._first([*singles, case, case]) or self._first(self.with_histories()):
            if self._case.earlier:  # each trial sends it all again
                with_fewer_other_requests(self._case, self._holds)
            self._with_fewer_events()
            self._first([self._case.with_each(with_short_lists)])
            self._with_fewer_parameters()
            if LONG in traits_of(self._case):
                self._first(self._cut(length, 16) for length in _lengths(self._case)[4:])
        self.is_named = True
        yield from ()

    def make_small(self) -> Rounds[None]:
        if self.best is not None and self._case.scenario:
            with_fewer_other_requests(self._case, self._holds)
            self._first(self._cut(length, None) for length in _lengths(self._case))
            self._first(self._cut(None, length) for length in _lengths(self._case))
        yield from ()

    def try_again(self) -> Rounds[None]:
        # What other trials left in the engine may have helped.
        helped = self._case._replace(earlier=self._best_came_after)
        may_help = helped.earlier and not (self._case.earlier or self.replayer.is_a_server)
        if not self._count() and may_help and self._holds(helped):
            self.recurrence = None
            with_fewer_other_requests(self._case, self._holds)
            self._with_fewer_parameters()
            self._first([self._cut(_SHORT_LENGTHS[-1], 16)])
            self._count()
        yield from ()

    def _count(self) -> int:
        times = 0
        for tries in range(1, _TRIES + 1 if self.best and self._case.scenario else 0):
            times += self._holds(self._case, fresh=True)
            self.recurrence = Recurrence(times, tries)
            # Each hang takes the whole time-out.
            if times and self.original.mismatch.variant == "hang":
                break
        return times

    def shows_again(self, best: Failure) -> Rounds[bool]:
        yield from ()
        crash = self.replayer.run(best.case).crash
        return crash is not None and site_of(crash) == best.mismatch.variant

    @property
    def _case(self) -> Case:
        return (self.best or self.original).case

    @property
    def _parameters(self) -> set[str]:
        return {name for request in self._case.requests for name in parameters_of(request)}

    def _with_fewer_events(self) -> None:
        for kind in {type(step): None for step in self._case.scenario if type(step) is not Submit}:
            kept = [n for n, step in enumerate(self._case.scenario) if type(step) is not kind]
            self._first([self._case.with_steps(kept)] if kept else [])

    def _with_fewer_parameters(self) -> None:
        def holds_with(kept: Collection[str]) -> bool:
            return self._first([self._case.with_each(partial(keeping, names=kept))])

        if self._case.earlier:  # then even a trial that does not crash costs a boot
            if not holds_with(()):
                fewest(sorted(self._parameters), holds_with)
            return
        while any(map(holds_with, subsets(self._parameters))) and len(traits_of(self._case)) > 2:
            pass

    def _cut(self, prompt: int | None, output: int | None) -> Case:
        def cut(request: Request) -> Request:
            if request.max_tokens is None and not (prompt and output):
                return request
            limit = min(filter(None, (request.max_tokens, output)))
            return msgspec.structs.replace(
                request,
                prompt=request.prompt if request.chat else request.prompt[-(prompt or 0) :],
                max_tokens=limit,
                min_tokens=min(request.min_tokens, limit),
            )

        return self._case.with_each(cut)

    def _first(self, cases: Iterable[Case]) -> bool:
        def is_new(case: Case) -> bool:
            old = self._case
            same = case.requests == old.requests and len(case.scenario) == len(old.scenario)
            return self.best is None or not same

        return any(map(self._holds, filter(is_new, cases)))

    def _holds(self, case: Case, fresh: bool = False) -> bool:
        trial, original = self.replayer.run(case, fresh=fresh), self.original
        crash = trial.crash
        if crash is None or site_of(crash) != original.mismatch.variant:
            return False
        mismatch = original.mismatch
        if case.requests:
            mismatch = mismatch._replace(message=crash.summary)
        found = replace(original, mismatch=mismatch, case=case, crash=crash, before=None)
        if found.traits <= original.traits:
            self.best, self._best_came_after = found, trial.crashed_after
        return self.best is found


def _lengths(case: Case) -> list[int]:
    """Rising, since only the first that crashes costs a boot."""
    longest = max((max(len(r.prompt), r.max_tokens or 0) for r in case.requests), default=0)
    lengths = list(_SHORT_LENGTHS)
    while (longer := int(lengths[-1] * _GROWTH)) < longest:
        lengths.append(longer)
    return lengths
