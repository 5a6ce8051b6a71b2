"""Shrinking a wrong answer. A round tries many variants, and the reference then judges them all."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import msgspec

from .._findings.failures import Failure
from .._model.case import Case
from .._model.report import Recurrence
from .._model.requests import is_deterministic
from .._model.scenario import Submit
from .._model.traits import LONG, OTHER_REQUESTS, SHOWING, keeping, parameters_of
from . import variants
from .replayer import Trial
from .shrinker import Rounds, Shrinker, fewest, with_fewer_other_requests

_MOST_ROUNDS = 3
_TRIES, _RANDOM_TRIES, _RARE_TRIES = 5, 20, 10
_MOST_REQUESTS_RETRIED = 48
_RANDOM_COPIES = 3
_FEW_NEIGHBOURS = 4
_MOST_IN_A_BATCH = 24
# Another round is worth its two boots while the last one left no more than this share.
_PROGRESS = 0.5
_LONGEST_CUT_PROMPT = 64


class AnswerShrinker(Shrinker):
    _first: Failure | None = None
    # Its answer does not repeat, so only the reference can say whether a variant fails.
    _is_erratic = False

    def find_needs(self) -> Rounds[None]:
        case = self.original.case
        yield from self._recur([case.alone(), case])
        if self.best is None:
            yield from self._recur(list(self.with_histories()))
        self._first = self.best
        for _ in range(_MOST_ROUNDS):
            if (before := self.best) is None:
                break
            after = yield from self._round(
                self._with_fewer_other_requests(before), with_plainer=True
            )
            # All of up to two parameters were tried, but not beside fewer neighbours or tokens.
            gone = before.traits - after.traits
            is_settled = len(after.traits) <= 2 and not after.traits & {LONG, *OTHER_REQUESTS}
            if not gone or (is_settled and not gone & {LONG}) or not after.traits:
                break
        self.is_named = True

    def make_small(self) -> Rounds[None]:
        for _ in range(_MOST_ROUNDS):
            if (before := self.best) is None:
                return
            after = yield from self._round(before, with_plainer=False)
            if after.case.tokens > _PROGRESS * before.case.tokens:
                return

    def try_again(self) -> Rounds[None]:
        if self.best is None or (yield from self._count(self.best)):
            return
        # What other trials left in the engine had helped.
        if not self.best.case.earlier and not self._is_erratic:
            trials = map(self.replayer.run, self.with_histories())
            again = filter(None, (self.replayer.surely_again(self.as_met, t) for t in trials))
            if found := next(again, None):
                self.best, self.recurrence = found, None
                small = yield from self._round(
                    self._with_fewer_other_requests(found), with_plainer=True
                )
                if (yield from self._count(small)):
                    return
        if self._first is not None and self._first is not self.best:
            yield from self._count(self._first)

    def shows_again(self, best: Failure) -> Rounds[bool]:
        tries = _rare_tries(best.case) if self._is_erratic or _is_random(best.case) else 1
        trials = [self.replayer.run(best.case, again=True) for _ in range(tries)]
        return bool((yield from self._judged(best, trials)))

    def _count(self, failure: Failure) -> Rounds[bool]:
        tries = _RANDOM_TRIES if self._is_erratic or _is_random(failure.case) else _TRIES
        trials = [self.replayer.run(failure.case, fresh=not n, again=True) for n in range(tries)]
        found = yield from self._judged(failure, trials)
        self.best, self.recurrence = failure, Recurrence(len(found), tries)
        wrong = {id(each.result.response.scenario_run) for each in found if each.result}
        fails = [id(trial.scenario_run) in wrong for trial in trials]
        self.needs_its_own_repeat = (
            not _is_random(failure.case) and fails == sorted(fails) and not fails[0] and fails[-2]
        )
        if self.needs_its_own_repeat:  # its old answer may owe something to other trials
            self.best = next((each for each in found if each.traits == failure.traits), failure)
        return bool(found)

    def _recur(self, cases: Sequence[Case]) -> Rounds[None]:
        trials = []
        for case in cases:
            trials.append(self.replayer.run(case))
            if found := self.replayer.surely_again(self.original, trials[-1]):
                self.best = found
                return
        trials += self._run(c for c in cases if not c.earlier for _ in range(_rare_tries(c)))
        self.best = min((yield from self._judged(self.original, trials)), key=_size, default=None)
        self._is_erratic = self.best is not None

    def _with_fewer_other_requests(self, failure: Failure) -> Failure:
        def holds(case: Case) -> bool:
            if found := self.replayer.surely_again(failure, self.replayer.run(case)):
                self.best = found
            return found is not None

        case = failure.case
        if len(case.requests) == 1 or self._is_erratic:
            return failure
        # Its past was added because it is right without, and an engine that had it stays spoilt.
        if not case.earlier and holds(case.alone()):
            return self.best or failure
        if len(case.scenario) > 1 and case.earlier and holds(case.with_steps(())):
            case = case.with_steps(())
        case = with_fewer_other_requests(case, holds)
        if len(case.requests) <= _FEW_NEIGHBOURS:
            plainer = (case.with_each(partial(keeping, names=names)) for names in ((), SHOWING))
            case = next(filter(holds, plainer), case)
            any(holds(_with_short_neighbours(case, length)) for length in (4, 16, 64))
        return self.best or failure

    def _round(self, failure: Failure, with_plainer: bool) -> Rounds[Failure]:
        replayer, case = self.replayer, failure.case
        requests = [*variants.plainer(replayer, failure)] if with_plainer else []
        is_alone = len(case.requests) == 1
        if case.earlier:
            # Each of these costs a boot.
            requests = requests[:1] + requests[-1:]
        elif is_alone or not with_plainer or LONG in failure.traits:
            shorter = [*variants.shorter(replayer, failure)]
            requests += shorter[:: 1 if is_alone else len(shorter) // _MOST_IN_A_BATCH + 1]
        cases = [
            case.with_failing_request(request) for request in requests if request != case.request
        ]
        if not is_alone and not case.earlier:
            cases += [c.alone() for c in cases] if self._is_erratic else []
            cases += _with_some_steps(case) if self._is_erratic else []
        trials = self._run({msgspec.msgpack.encode(case): case for case in cases}.values())
        trials += self._with_the_same_answer(failure) if is_alone else []
        found = yield from self._judged(failure, trials)
        self.best = min([failure, *found], key=_size)
        return self.best

    def _with_the_same_answer(self, failure: Failure) -> list[Trial]:
        """Ever shorter prompts that get the same steps, which may have become right on the way."""
        case, trials = failure.case, []
        request = case.request
        old = failure.result.response.completion if failure.result else None
        is_fixed = request.chat or request.max_tokens is None or case.earlier or self._is_erratic
        if old is None or is_fixed or len(request.prompt) > _LONGEST_CUT_PROMPT:
            return []
        end = (
            len(old.tokens) if failure.mismatch.position is None else failure.mismatch.position + 1
        )

        def holds(prompt: Sequence[int]) -> bool:
            trial = self.replayer.run(variants.with_prompt(case, prompt))
            trials.append(trial)
            new = next((response.completion for response in trial.answers), None)
            same = new is not None and new.tokens[:end] == old.tokens[:end]
            return same and new is not None and (new.blocks or ())[:2] == (old.blocks or ())[:2]

        fewest(request.prompt, holds)
        return trials

    def _run(self, cases: Iterable[Case]) -> list[Trial]:
        return [
            self.replayer.run(case)
            for case in cases
            for _ in range(_RANDOM_COPIES if _is_random(case) and not case.earlier else 1)
        ]

    def _judged(self, failure: Failure, trials: Sequence[Trial]) -> Rounds[list[Failure]]:
        """The reference is asked only about answers that it has not seen."""
        found = [self.replayer.surely_again(failure, trial) for trial in trials]
        unseen = [t for t, sure in zip(trials, found, strict=True) if not sure and t.answers]
        self.like = failure
        judged = (yield unseen) if unseen else []
        return [each for each in (*found, *judged) if each is not None]


def _size(failure: Failure) -> tuple[object, ...]:
    case = failure.case
    traits, names, tokens, _ = failure.size
    shown = len(parameters_of(case.request) & SHOWING)
    steps = len(case.requests) + len(case.scenario)
    return traits, names, _is_random(case), steps, tokens + case.tokens + 4 * shown, len(repr(case))


def _rare_tries(case: Case) -> int:
    return min(max(_MOST_REQUESTS_RETRIED // len(case.requests), 3), _RARE_TRIES)


def _is_random(case: Case) -> bool:
    return not is_deterministic(case.request)


def _with_short_neighbours(case: Case, length: int) -> Case:
    replace = msgspec.structs.replace
    return case.with_each(
        lambda r: r if r.chat or not r.max_tokens else replace(r, prompt=r.prompt[-length:])
    )


def _with_some_steps(case: Case) -> Iterator[Case]:
    """All events with each neighbour, and with half of them; all neighbours without each event."""
    places = range(len(case.scenario))
    others = [n for n in places if isinstance(case.scenario[n], Submit) and n != case.failing_step]
    events = [n for n in places if not isinstance(case.scenario[n], Submit)]
    half = len(others) // 2
    for some in (*([n] for n in others[: 2 * _FEW_NEIGHBOURS]), others[:half], others[half:]):
        yield case.with_steps([*some, *events])
    yield case.alone()
    for kind in {type(case.scenario[n]): None for n in events}:
        yield case.with_steps([n for n in places if not isinstance(case.scenario[n], kind)])
