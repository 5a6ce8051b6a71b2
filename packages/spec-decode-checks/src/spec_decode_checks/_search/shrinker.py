"""What all ways of shrinking share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from .._findings.causes import Cause
from .._findings.failures import Failure, site_of
from .._model.case import Case, with_steps
from .._model.report import Recurrence
from .._model.scenario import Scenario
from .._model.traits import HISTORY, Traits
from .replayer import Replayer, Trial

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# Yields trials when it needs the reference, and gets back the failure that each shows, if any.
Rounds = Generator[Sequence[Trial], Sequence[Failure | None], _Result]

_MOST_CUTS = 40


class Shrinker(ABC):
    """`best` is sound at all times, since the time may run out at any."""

    def __init__(
        self, replayer: Replayer, original: Failure, as_met: Failure | None = None
    ) -> None:
        """`as_met` is the run's own failure, where `original` is that one sent alone."""
        self.replayer = replayer
        self.original = original
        self.as_met = as_met or original
        self.best: Failure | None = None  # None: it has not recurred
        self.like = original  # what the trials that it yields are compared with
        self.is_named = False
        self.has_fewest_settings = not original.drawn
        self.reference_has_it = self.needs_its_own_repeat = False
        self.recurrence: Recurrence | None = None
        self.remark = ""

    @abstractmethod
    def find_needs(self) -> Rounds[None]:
        """Enough for the finding's id."""

    def make_small(self) -> Rounds[None]:
        yield from ()

    @abstractmethod
    def try_again(self) -> Rounds[None]:
        """In a fresh engine, as a reproducer would."""

    def shows_again(self, best: Failure) -> Rounds[bool]:
        """Whether `replayer`, which may have other settings by now, meets it too."""
        yield from ()
        return False

    def drop_settings(self) -> Rounds[None]:
        """Try none, and then drop ever smaller runs of them. Each try costs a boot."""
        if (best := self.best) is None or self.has_fewest_settings:
            return
        if self.recurrence and not self.recurrence.times:
            return  # every setting would seem to be needed
        own = self.replayer
        try:
            kept = [] if (yield from self._holds_with(best, [])) else [*best.drawn]
            size = len(kept) // 2
            while size:
                count = len(kept)
                for start in reversed(range(0, count, size)):
                    fewer = kept[:start] + kept[start + size :]
                    kept = fewer if fewer and (yield from self._holds_with(best, fewer)) else kept
                # One may have been kept only because the engine refuses another without it.
                size = min(max(size // 2, len(kept) < count), len(kept) // 2)
            self.has_fewest_settings = True
        finally:
            self.replayer.close()
            self.replayer = own

    def try_the_reference(self) -> Rounds[None]:
        """It was sent a wrong answer's request alone, and a crash's scenario without its past."""
        own = self.replayer
        if (best := self.best) is None or best.is_shared or not own.may_restart_the_reference:
            return
        if not (best.case.earlier if best.crash else own.varies_settings):
            return
        try:
            self.replayer, started = own.under(best.drawn, without_the_change=True)
            if started.identity and (yield from self.shows_again(best)):
                self.best, self.reference_has_it = replace(best, started=started), True
        finally:
            self.replayer.close()
            self.replayer = own

    def _holds_with(self, best: Failure, names: Collection[str]) -> Rounds[bool]:
        drawn = {name: value for name, value in best.drawn.items() if name in names}
        self.replayer, started = self.replayer.under(drawn)
        if started.identity is None:
            crash = self.replayer.boot_crash
            holds = bool(
                crash and not best.case.scenario and site_of(crash) == best.mismatch.variant
            )
        else:
            holds = bool(best.case.scenario) and (yield from self.shows_again(best))
        self.best = replace(best, started=started) if holds else self.best
        return holds

    def stop(self, reason: str) -> None:
        self.remark = f"not shrunk to the end, since {reason}" if self.is_named else reason

    def cause(self) -> Cause | None:
        if self.best is None or not self.is_named:
            return None
        return Cause(
            self.best.traits,
            self.best,
            is_shrunk=True,
            has_fewest_settings=self.has_fewest_settings,
            reference_has_it=self.reference_has_it,
            needs_its_own_repeat=self.needs_its_own_repeat,
            spare=self._spare(self.best),
            recurrence=self.recurrence,
            remark=self.remark,
        )

    def with_histories(self) -> Iterator[Case]:
        """After what its own check had sent, and then after all that the engine had seen."""
        before, case = self.as_met.before or (), self.as_met.case
        own = tuple(e.scenario for e in before if e.check == before[-1].check)
        for earlier in dict.fromkeys(filter(None, (1, len(own), len(before)))) if before else ():
            yield case._replace(earlier=tuple(each.scenario for each in before[-earlier:]))

    def _spare(self, best: Failure) -> Traits:
        spare = self.original.traits - best.traits - {HISTORY}
        if best.case.failing_request is None or best.tally:
            return spare
        had, has = (bool(failure.case.request.logprobs) for failure in (self.original, best))
        return spare | {"logprobs"} if had and not has else spare


def with_fewer_other_requests(case: Case, holds: Callable[[Case], bool]) -> Case:
    """Cut earlier scenarios, then their steps, then its own, for as long as the failure holds."""

    def with_earlier(earlier: Sequence[Scenario]) -> Case:
        return case._replace(earlier=tuple(earlier))

    case = with_earlier(fewest(case.earlier, lambda kept: holds(with_earlier(kept))))
    own = [place for place in range(len(case.scenario)) if place != case.failing_step]
    whole = case
    case = whole.with_steps(fewest(own, lambda kept: holds(whole.with_steps(kept))))
    for number in range(len(case.earlier)):

        def cut(kept: Sequence[int], number: int = number, whole: Case = case) -> Case:
            earlier = list(whole.earlier)
            earlier[number] = with_steps(earlier[number], kept)
            return whole._replace(earlier=tuple(earlier))

        case = cut(fewest(range(len(case.earlier[number])), lambda kept: holds(cut(kept))))
    return case


def fewest(items: Sequence[_Item], holds: Callable[[Sequence[_Item]], bool]) -> list[_Item]:
    """Drop ever smaller runs of them. At least one stays."""
    kept, tries = list(items), 0
    size = len(kept) // 2
    while size and tries < _MOST_CUTS:
        for start in reversed(range(0, len(kept), size)):
            if (fewer := kept[:start] + kept[start + size :]) and tries < _MOST_CUTS:
                tries += 1
                kept = fewer if holds(fewer) else kept
        size = min(size // 2, len(kept) // 2)
    return kept
