"""Shrinking a sampling fault: find one short request whose many draws are plainly wrong.

Each setting, the plainest first, gets a race among contexts in which the half that looks right
drops out. The winner is then drawn anew, so that no luck of the race is in its figures.
"""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec

from .._findings.failures import Failure
from .._model.case import Case, Tally
from .._model.kinds import Kind
from .._model.recording import responses
from .._model.report import Recurrence
from .._model.requests import (
    MODELLED,
    TOP,
    Completion,
    Request,
    constraints_of,
    fields_set,
    weighed_mode,
    with_at_most,
)
from .._model.scenario import Scenario, Submit, submits
from .._model.traits import SHOWING, keeping, parameters_of
from .._oracles.mismatches import Mismatch
from .contexts import Context, contexts, log_ratio
from .replayer import Trial
from .shrinker import Rounds, Shrinker
from .variants import subsets

_PROCESSING = {"temperature", "top_k", "top_p", "seed", *MODELLED}
_USUAL_SETTINGS: tuple[dict[str, float], ...] = (
    {"temperature": 0.5},
    {"top_k": 3},
    {"top_p": 0.7},
    {"seed": 0},
)
_CONTEXTS, _FIRST_DRAWS, _ALONE = 24, 24, 16
_INTENSITIES = (1, 6)
# In nats. With these, chance gives the first less than once in 10,000, and the second never.
_PLAIN, _CONVINCING = 10, 60
_MOST_DRAWS = 20_000
_BATCH = 64
# On a CPU, vLLM crashes on a seeded prompt that a step of 128 tokens cuts in two.
_SEEDED_TOKENS = 120
_TRIES = 3

_Setting = tuple[Request, Request | None]  # and its neighbour


class DrawShrinker(Shrinker):
    _seeds = 0

    def find_needs(self) -> Rounds[None]:
        settings = list(self._settings())
        for intensity in _INTENSITIES:
            for place, setting in enumerate(settings):
                if found := self._race(setting, intensity):
                    # The plainest may have missed it by luck.
                    again = place and intensity == 1 and self._race(settings[0], _INTENSITIES[-1])
                    self.best, self.is_named = again or found, True
                    return
        self.stop("no one request shows it plainly")
        yield from ()

    def try_again(self) -> Rounds[None]:
        times = 0
        for tries in range(1, _TRIES + 1):
            if (best := self.best) is not None and best.tally is not None:
                tally = self._count(best.case, best.tally, best.tally.batches, fresh=tries == 1)
                times += _is_nearer(tally, best.tally)
                self.recurrence = Recurrence(times, tries)
        yield from ()

    def shows_again(self, best: Failure) -> Rounds[bool]:
        yield from ()
        seen = best.tally
        return seen is not None and _is_nearer(self._count(best.case, seen, seen.batches), seen)

    def _settings(self) -> Iterator[_Setting]:
        original, listed = self.original, self.replayer.judged.identity.capabilities.top_logprobs
        if constraints_of(request := original.case.request):
            given = parameters_of(request) - SHOWING - {"temperature"}
            for kept in (*subsets(given), given):
                plainer = keeping(request, {*kept, "temperature", "logprobs"})
                yield msgspec.structs.replace(plainer, logprobs_mode=weighed_mode(plainer)), None
            return
        own = msgspec.structs.replace(original.case.request, logprobs_mode="raw_logprobs")
        names = fields_set(own) & _PROCESSING - ({"temperature"} if own.temperature == 1 else set())

        def sampled(kept: frozenset[str] | set[str], top: int | None = TOP) -> Request:
            request = keeping(own, kept)
            heat = own.temperature if "temperature" in kept else 1.0
            request = msgspec.structs.replace(request, temperature=heat, logprobs=top)
            return with_at_most(request, listed)

        plain = sampled(set())
        alone = [sampled(kept) for kept in subsets(names)[:8]]
        if original.kind != Kind.FORBIDDEN_TOKEN:
            alone[1:1] = [msgspec.structs.replace(plain, **fields) for fields in _USUAL_SETTINGS]
        alone = [plain, *alone, sampled(names), sampled(set(), None), sampled(names, own.logprobs)]
        yield from ((r, None) for r in {repr(request): request for request in alone}.values())
        others = (
            keeping(s.request, _PROCESSING - {"seed"}) for s in submits(original.case.scenario)
        )
        unlike = {r.temperature: r for r in others if r.temperature != own.temperature}
        for heat in sorted(unlike, key=lambda heat: -abs(heat - own.temperature) * bool(heat))[:2]:
            neighbour = keeping(unlike[heat], {"temperature", "top_k", "top_p"})
            yield from ((request, neighbour) for request in (plain, sampled(names)))

    def _race(self, setting: _Setting, intensity: int) -> Failure | None:
        request, neighbour = setting
        chance = random.Random(f"{intensity} {request}")
        pool = contexts(
            self.replayer.judged, self.original, request, _CONTEXTS * min(intensity, 2), chance
        )
        only_strays = self.original.kind == Kind.FORBIDDEN_TOKEN
        draws = _FIRST_DRAWS * -(-intensity // 2) * (_ALONE if len(pool) == 1 else 1)
        while pool:
            for context in pool:
                case = _case(context.request, neighbour)
                for trial in self._batches(case, _batch_size(case), draws):
                    if trial.crash:
                        return None
                    context.add(_answers(trial, context.request))
            pool.sort(key=lambda context: -log_ratio(context.tally(only_strays)))
            if len(pool) <= 2:
                return self._confirmed(pool[0], neighbour, only_strays, draws * 4)
            pool, draws = pool[: len(pool) // 2], 2 * draws
        return None

    def _confirmed(
        self, context: Context, neighbour: Request | None, only_strays: bool, draws: int
    ) -> Failure | None:
        seen = context.tally(only_strays)
        if seen is None or log_ratio(seen) < _PLAIN / 2:
            return None
        position = len(seen.prefix)
        # One token more, since an ending may cut a draft short.
        limit = min(position + 2, context.request.max_tokens or 0)
        case = _case(msgspec.structs.replace(context.request, max_tokens=limit), neighbour)
        seen = seen._replace(batch=_batch_size(case))
        tally = self._count(case, seen, -(-draws // seen.batch))
        if log_ratio(tally) < _PLAIN or not _is_nearer(tally, seen):
            return None
        needed = math.ceil(tally.batches * _CONVINCING / log_ratio(tally))
        batches = min(needed, _MOST_DRAWS // tally.batch)
        if not tally.batches / 4 < batches <= tally.batches:
            again = self._count(case, tally, max(batches, -(-200 // tally.batch)))
            tally = again if log_ratio(again) >= _PLAIN else tally
        pieces = self.replayer.judged.reference.pieces
        named = {*tally.prefix, *tally.tokens[:1]}
        pieces = pieces | {token: self.replayer.decode((token,)) for token in named - pieces.keys()}
        kind, variant = self.original.symptom
        variant = "" if constraints_of(self.original.case.request) else variant
        mismatch = Mismatch(kind, position, tally.sentence(pieces), variant=variant)
        return replace(
            self.original,
            mismatch=mismatch,
            case=case,
            tally=tally,
            result=None,
            place=None,
            pieces=pieces,
            before=None,
        )

    def _count(self, case: Case, tally: Tally, batches: int, fresh: bool = False) -> Tally:
        """Just as a reproducer counts."""
        position = len(tally.prefix)
        drawn = [
            answer.tokens[position]
            for trial in self._batches(case, tally.batch, batches * tally.batch, fresh)
            for answer in _answers(trial, case.request)
            if answer.tokens[:position] == tally.prefix and len(answer.tokens) > position
        ]
        drawn = [token for token in drawn if not tally.among or token in tally.among]
        return tally._replace(batches=batches, hits=sum(map(tally.counts, drawn)), draws=len(drawn))

    def _batches(self, case: Case, size: int, draws: int, fresh: bool = False) -> Iterator[Trial]:
        for start in range(0, draws, size):
            copies = (step for _ in range(min(size, draws - start)) for step in self._seeded(case))
            yield self.replayer.run(Case(tuple(copies)), fresh=fresh and not start, again=True)

    def _seeded(self, case: Case) -> Scenario:
        if case.request.seed is None:
            return case.scenario
        self._seeds += 1
        return case.with_failing_request(
            msgspec.structs.replace(case.request, seed=self._seeds)
        ).scenario


def _case(request: Request, neighbour: Request | None) -> Case:
    if neighbour is None:
        return Case((Submit(request),), 0)
    beside = msgspec.structs.replace(
        neighbour, prompt=request.prompt, max_tokens=request.max_tokens
    )
    return Case((Submit(beside), Submit(request), Submit(beside)), 1)


def _batch_size(case: Case) -> int:
    if case.request.seed is None:
        return _BATCH // len(case.scenario)
    return max(_SEEDED_TOKENS // sum(len(request.prompt) for request in case.requests), 1)


def _answers(trial: Trial, request: Request) -> Sequence[Completion]:
    """Without those of its neighbours."""
    everything = responses(trial.scenario_run) if trial.scenario_run else ()
    own = (
        e for e in everything if msgspec.structs.replace(e.request, seed=request.seed) == request
    )
    return [response.completion for response in own if response.completion]


def _is_nearer(tally: Tally, seen: Tally) -> bool:
    """To what was seen, than to what is right."""
    return bool(tally.draws) and (tally.hits / tally.draws > seen.border) == (
        seen.border > seen.chance
    )
