"""From a run's failures to their causes, within a budget of time."""

import copy
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace

from .._findings.causes import Cause, covers, estimates, unexplained, with_estimates
from .._findings.failures import Failure
from .._model.kinds import DRAWN, Kind
from .._model.requests import constraints_of, weighed_mode
from .._model.traits import AMBIENT, HISTORY, OTHER_REQUESTS
from .._model.workload import Progress
from .answers import AnswerShrinker
from .choices import ChoiceShrinker
from .crashes import CrashShrinker
from .draws import DrawShrinker
from .leftovers import needs_that_skew, skews_the_reference
from .replayer import Replayer, Stopped
from .shrinker import Rounds, Shrinker

_MOST_AT_ONCE = 12
_MOST_WAVES = 3
_EXAMPLES = 2
_ALONE_A_CLASS, _MOST_ALONE = 2, 60
# Of the budget. The rest is kept for running the results again.
_SHRINKING_SHARE = 0.75
_MOST_KEPT = 200


class Triage:
    """It may be given several runs of the same two sides."""

    def __init__(
        self, minutes: float, settled: Collection[str] = (), wants_one: bool = False
    ) -> None:
        """A cause whose id is `settled` needs no more than its name."""
        self._wants_one = wants_one
        self._done: list[Shrinker] = []
        self._seconds = 60 * minutes
        self._settled = settled
        self._failures: list[Failure] = []
        self._shrunk: list[Cause] = []
        self._active: list[Shrinker] = []
        self._in_vain: dict[Failure, str] = {}
        self._as_met: dict[Failure, Failure] = {}
        self._stopped = ""

    def add(self, failures: Sequence[Failure]) -> None:
        """Of earlier runs only the smallest are kept, without what preceded them."""
        kept = (sorted(c.failures, key=lambda f: f.size)[:_MOST_KEPT] for c in self.causes())
        earlier = {failure: _without_its_past(failure) for some in kept for failure in some}
        self._in_vain = {earlier[f]: why for f, why in self._in_vain.items() if f in earlier}
        self._failures = [*earlier.values(), *failures]

    def causes(self) -> list[Cause]:
        shrunk = [*self._shrunk, *filter(None, (s.cause() for s in self._active))]
        causes = with_estimates(shrunk, self._failures)
        for cause in (cause for cause in causes if not cause.is_shrunk):
            tried = (self._in_vain[f] for f in cause.failures if f in self._in_vain)
            if why := next(tried, self._stopped if _can_shrink(cause.smallest) else ""):
                cause.remark = f"not shrunk, since {why}"
        return causes

    def interrupt(self) -> None:
        self._stopped = "the run was interrupted"
        for shrinker in self._active:
            if shrinker.recurrence is None:
                shrinker.stop(self._stopped)

    def shrink(self, replayer: Replayer, progress: Progress) -> None:
        start, self._stopped = time.monotonic(), ""
        replayer.deadline = start + _SHRINKING_SHARE * self._seconds
        if not self._seconds:
            return

        def drive(step: Callable[[Shrinker], Rounds[None]], some: Sequence[Shrinker]) -> None:
            def report(what: str) -> None:
                progress(f"shrinking: {what}", min((time.monotonic() - start) / self._seconds, 1))

            _in_rounds({shrinker: step(shrinker) for shrinker in some}, report)

        with closing(replayer):
            with suppress(Stopped):
                if not self._wants_one:
                    self._try_alone(replayer)
            # A server that has crashed may be gone for good.
            for with_crashes in (False, True) if replayer.is_a_server else (True,):
                replayer.deadline = start + _SHRINKING_SHARE * self._seconds
                # Counting draws is slow, and must not leave the others without time.
                for with_draws in (False, True):
                    if with_draws:
                        self._explain_the_distribution(replayer)
                    for _ in range(_MOST_WAVES):
                        if self._wants_one and self._winners():
                            break
                        wave = [*self._shrinkers(replayer, with_crashes, with_draws)][
                            :_MOST_AT_ONCE
                        ]
                        self._active += wave
                        drive(lambda shrinker: shrinker.find_needs(), wave)
                        self._note_failed(wave)
                self._active = self._winners()[: 1 if self._wants_one else None]
                wanted = [s for s in self._active if self._id_of(s) not in (None, *self._settled)]
                drive(lambda shrinker: shrinker.make_small(), wanted)
                replayer.deadline = start + self._seconds
                drive(lambda shrinker: shrinker.try_again(), wanted)
                for shrinker in self._active:
                    drive(lambda shrinker: shrinker.drop_settings(), [shrinker])
                    drive(lambda shrinker: shrinker.try_the_reference(), [shrinker])
                self._shrunk += filter(None, (shrinker.cause() for shrinker in self._active))
                self._done, self._active = self._active if self._wants_one else [], []
            self._doubt_those_alone()
            if replayer.varies_settings:
                self._try_the_references_draws(replayer)

    def is_gone(self, cause: Cause, replayer: Replayer) -> bool | None:
        """With another candidate, if only one cause was wanted. None: that fails in another way."""
        shrinker, shown = copy.copy(self._done[0]), []
        shrinker.replayer = replayer

        def try_it() -> Rounds[None]:
            shown.append((yield from shrinker.shows_again(cause.smallest)))

        _in_rounds({shrinker: try_it()}, lambda what: None)
        return False if any(shown) else True if shown and not replayer.has_crashed else None

    def _try_alone(self, replayer: Replayer) -> None:
        """One that also fails alone is no duplicate of a bug that needs other requests."""
        sure = [cause for cause in self._shrunk if not cause.needs & OTHER_REQUESTS]
        classes = defaultdict(list)
        for failure in sorted(unexplained(sure, self._failures), key=lambda f: f.size):
            if failure.result and failure.before and failure.kind not in DRAWN:
                classes[failure.symptom, failure.traits].append(failure)
        # The first of a symptom is shrunk in any case, and covers its own class.
        symptoms = [symptom for symptom, _ in classes]
        several = (some for (s, _), some in classes.items() if symptoms.count(s) > 1)
        chosen = [f for some in several for f in some[:_ALONE_A_CLASS] if _can_shrink(f)]
        for failure in chosen[:_MOST_ALONE]:
            if alone := replayer.surely_again(failure, replayer.run(failure.case.alone())):
                self._failures[self._failures.index(failure)] = alone
                self._as_met[alone] = failure

    def _explain_the_distribution(self, replayer: Replayer) -> None:
        shrunk = [cause for cause in self.causes() if cause.is_shrunk]
        for place, failure in enumerate(self._failures):
            if failure.kind == Kind.WRONG_DISTRIBUTION and failure in replayer.judged.failures:
                needs = needs_that_skew(failure, shrunk, replayer.judged)
                self._failures[place] = replace(failure, goes_with=needs) if needs else failure

    def _try_the_references_draws(self, replayer: Replayer) -> None:
        left = [cause for cause in self.causes() if not cause.is_shrunk]
        for failure in (failure for cause in left for failure in cause.failures):
            is_new = failure.kind == Kind.WRONG_DISTRIBUTION and failure in replayer.judged.failures
            if is_new and skews_the_reference(replayer):
                shared = replace(failure, reference_has_it=True)
                self._failures[self._failures.index(failure)] = shared
                if failure in self._in_vain:
                    self._in_vain[shared] = self._in_vain.pop(failure)

    def _doubt_those_alone(self) -> None:
        """A bug that needs earlier requests also shows alone, once a trial has been one of them."""
        spoilt = {cause.smallest.symptom for cause in self._shrunk if HISTORY in cause.needs}
        met, self._as_met = self._as_met, {}
        self._failures = [met.get(f, f) if f.symptom in spoilt else f for f in self._failures]

    def _shrinkers(
        self, replayer: Replayer, with_crashes: bool, with_draws: bool
    ) -> Iterator[Shrinker]:
        shrunk = [*self._shrunk, *filter(None, (s.cause() for s in self._active))]
        for guess in estimates(unexplained(shrunk, self._failures)):
            tried = sum(failure in self._in_vain for failure in guess.failures)
            # Those of a round with other settings have had their turn.
            left_out = {*self._in_vain, *(f for f in guess.failures if f.drawn != replayer.drawn)}
            for failure in _examples(guess, left_out)[: max(_EXAMPLES - tried, 0)]:
                if failure.crash:
                    yield from [CrashShrinker(replayer, failure)] if with_crashes else []
                    break
                if failure.kind in DRAWN:
                    kind = (
                        ChoiceShrinker if failure.kind == Kind.DEPENDENT_CHOICES else DrawShrinker
                    )
                    yield from [kind(replayer, failure)] if with_draws else []
                    break
                yield AnswerShrinker(replayer, failure, self._as_met.get(failure))

    def _note_failed(self, wave: Sequence[Shrinker]) -> None:
        for shrinker in wave:
            if shrinker.cause() is None:
                self._stopped = self._stopped or shrinker.remark
                self._in_vain[shrinker.original] = shrinker.remark or "it did not come again"

    def _winners(self) -> list[Shrinker]:
        """Of two with equal needs the first stays, so that a replay chooses as the run did."""
        kept: list[Shrinker] = []
        named = [(s, cause) for s in self._active if (cause := s.cause()) is not None]
        for shrinker, cause in sorted(named, key=lambda pair: len(pair[1].needs)):
            if not any((c := other.cause()) and covers(c, cause) for other in kept):
                kept.append(shrinker)
        return kept

    def _id_of(self, shrinker: Shrinker) -> str | None:
        return next((c.id for c in self.causes() if c.smallest is shrinker.best), None)


def _in_rounds(searches: dict[Shrinker, Rounds[None]], report: Callable[[str], None]) -> None:
    """All run on the candidate until each needs the reference, so a round takes two boots."""
    replies: dict[Shrinker, list[Failure | None] | None] = dict.fromkeys(searches)
    while replies:
        report("candidate")
        waiting = {}
        for shrinker, reply in replies.items():
            try:
                search = searches[shrinker]
                waiting[shrinker] = next(search) if reply is None else search.send(reply)
            except StopIteration:
                pass
            except Stopped as reason:
                shrinker.stop(str(reason))
        if not waiting:
            return
        report("reference")
        replayer = next(iter(waiting)).replayer
        try:
            judged, pieces = replayer.judge(
                [trial for trials in waiting.values() for trial in trials]
            )
        except Stopped as reason:
            for shrinker in waiting:
                shrinker.stop(str(reason))
            return
        each = iter(judged)
        replies = {
            shrinker: [
                next(
                    filter(None, (replayer.alike(shrinker.like, t.case, r, pieces) for r in own)),
                    None,
                )
                for t, own in zip(trials, itertools.islice(each, len(trials)), strict=True)
            ]
            for shrinker, trials in waiting.items()
        }


def _examples(guess: Cause, left_out: Collection[Failure]) -> list[Failure]:
    """A second with other traits shows what the first needs only by luck."""

    def order(failure: Failure) -> tuple[object, ...]:
        own = failure.traits - AMBIENT
        return failure.mismatch.may_be_spike, len(own), sorted(own), failure.size[2:]

    at_home, everywhere = (
        sorted((f for f in some if f not in left_out and _can_shrink(f)), key=order)
        for some in (guess.at_home, guess.failures)
    )
    first = (at_home or everywhere)[:1]
    if not first or first[0].traits - AMBIENT <= guess.needs:
        return first
    return first + [f for f in everywhere if f.traits != first[0].traits][:1]


def _can_shrink(failure: Failure) -> bool:
    if failure.crash:
        return bool(failure.case.scenario or failure.drawn)
    if failure.kind in DRAWN:
        request = failure.case.request
        is_paired = constraints_of(request) and request.logprobs_mode != weighed_mode(request)
        return not (failure.is_in_text or is_paired)
    return bool(failure.result and not failure.is_of_the_whole_run)


def _without_its_past(failure: Failure) -> Failure:
    return replace(failure, before=()) if failure.before else failure
