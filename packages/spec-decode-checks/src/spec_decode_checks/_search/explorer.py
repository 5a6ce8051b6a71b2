"""Scenarios from a seed, steered toward pairs of conditions that have not yet occurred together."""

import copy
import itertools
import random
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import get_args

from msgspec.structs import replace

from .._checks import REGISTRY
from .._checks._check import Check, Plan
from .._checks._factory import RequestFactory
from .._checks._untargeted import Untargeted
from .._findings.causes import Cause
from .._model.case import Case
from .._model.recording import ScenarioRun, responses
from .._model.requests import LogprobsMode, Request, fields_set, is_deterministic
from .._model.scenario import (
    Abort,
    Aborted,
    ExhaustKvCache,
    Preempt,
    Refused,
    Scenario,
    Step,
    Submit,
    Trace,
    Wait,
    counted_in,
    crash_in,
    work_of,
)
from .._model.settings import Drawn
from .._model.traits import Traits, keeping, traits_of
from .._model.workload import Workload
from .._oracles.lookup import draft_length
from . import requests as tag
from .requests import RequestGenerator
from .tags import ABORT, EXHAUST_CACHE, FULL, LATE, MODE, PREEMPT, Tags, usable_tags

_SIZES = (1, 2, 4, 8, 8, 16, 16)
_PROPOSALS = 4
# Of the scenarios. Only many plain draws show a slight bias.
_DRAWING_SHARE = 0.25
_MOST_CRASHES = 3
_REFUSALS = 4
_FULL_BATCH = 64
_NEXT_TURNS = 0.1
_FILTERS = ("top_k", "top_p", "min_p", "allowed_token_ids")
_HAS_A_PROMPT = {tag.CONTEXT_END, tag.MARK, tag.LONG_PROMPT, tag.ONE_TOKEN, *tag.CHATS}


class Explorer(Untargeted):
    def __init__(self, workload: Workload, has_a_server: bool = False) -> None:
        # A long list is known to end vLLM, and a server may be in use and not come back.
        self._left_out = {tag.LONG_LISTS} if has_a_server else set()
        self._chance = random.Random(f"explore {workload.seed}")
        self._tried = Counter[tuple[str, str]]()
        self._occurred: set[tuple[str, str]] = set()
        self._refused, self._served = Counter[str](), set[str]()
        self._avoided: set[tuple[Traits, frozenset[str]]] = set()
        self._drawn: Drawn = {}
        self._first: Sequence[str] = ()
        self._checked = Counter[str]()
        self._scenarios = self._requests = 0
        self._tokens, self._allowed_seconds = 0, 0.0
        self.seconds = 0.0  # that the last round's scenarios took

    def allow(self, tokens: int, seconds: float, drawn: Drawn, first: Sequence[str]) -> None:
        """Under settings that `run` has not seen, its checks get half, and those named `first`."""
        self._tokens, self._allowed_seconds, self.seconds = tokens, seconds, 0
        self._drawn, self._first = drawn, first

    def avoid(self, causes: Sequence[Cause]) -> None:
        """A crash costs a boot, and hides all else in its scenario."""
        crashes = (cause for cause in causes if cause.smallest.crash and cause.needs)
        self._avoided |= {(cause.needs, frozenset(cause.settings)) for cause in crashes}

    def coverage_so_far(self) -> str:
        return (
            f"{self._requests:,} requests in {self._scenarios:,} scenarios, with "
            f"{len(self._occurred):,} pairs of conditions"
        )

    def work(self, factory: RequestFactory) -> float:
        return self._tokens

    def plan(self, factory: RequestFactory) -> Plan[None]:
        self._start, self._left, self._crashes = time.monotonic(), float(self._tokens), 0
        for check in self._checks(factory) if self._drawn else ():
            if self._left > self._tokens / 2 and self.seconds < self._allowed_seconds / 2:
                self._checked[check.name] += 1
                yield from self._follow(check, factory)
        maker, usable = RequestGenerator(factory, self._chance), usable_tags(factory)
        self._left = max(self._left, self._tokens / 2)
        while self._left > 0 and not self._is_over:
            scenario, tagged = self._scenario(factory, maker, usable)
            if trace := (yield from self._play(scenario)):
                self._learn(ScenarioRun(self.name, scenario, trace), tagged, maker)

    @property
    def _is_over(self) -> bool:
        return self._crashes >= _MOST_CRASHES or self.seconds > self._allowed_seconds

    def _checks(self, factory: RequestFactory) -> list[Check]:
        def staleness(check: Check) -> float:
            return self._checked[check.name] + self._chance.random() - self._first.count(check.name)

        checks = (REGISTRY[name] for name in factory.workload.wanted)
        return sorted((c for c in checks if c.runs_on(factory.capabilities)), key=staleness)

    def _follow(self, check: Check, factory: RequestFactory) -> Plan[None]:
        """At a quick run's size, and with a seed of its own."""
        factory, seed = copy.copy(factory), self._chance.getrandbits(30)
        factory.workload = replace(factory.workload, sampled_tokens=self._tokens // 2, seed=seed)
        factory.accepted_blocks = sorted(
            factory.accepted_blocks, key=lambda each: self._chance.random() - each.block
        )
        with suppress(StopIteration):
            plan = check.plan(factory)
            scenario = next(plan)
            while not self._is_over:
                scenario = plan.send((yield from self._play(scenario)))

    def _play(self, scenario: Scenario) -> Plan[Trace]:
        # Even one that is left out counts, or a round could go on for ever.
        self._left -= 1
        traits = traits_of(Case(scenario))
        if not scenario or any(n <= traits and s <= self._drawn.keys() for n, s in self._avoided):
            return ()
        trace = yield scenario
        answered = [e for e in responses(ScenarioRun(self.name, scenario, trace)) if e.completion]
        self._left -= work_of(
            *(replace(e.request, n=1, max_tokens=len(e.tokens)) for e in answered)
        )
        self._scenarios += 1
        self._requests += sum(not response.choice for response in answered)
        self._crashes += crash_in(trace) is not None
        self.seconds = time.monotonic() - self._start
        return trace

    def _scenario(
        self, factory: RequestFactory, maker: RequestGenerator, usable: Tags
    ) -> tuple[Scenario, list[set[str]]]:
        """With the tags of each request."""
        chance = self._chance
        shared = self._novel(usable.of_scenarios, set())
        # No cache can be reset that is taken.
        shared -= {PREEMPT} if EXHAUST_CACHE in shared else set()
        if tag.CONTEXT_END in shared:
            # Such a request stops its neighbours' drafts, so it seldom gets any.
            size = chance.choice((1, 1, 1, 2))
            shared = shared & {tag.CONTEXT_END} if size == 1 else shared - {FULL}
            made = list(self._mixed(factory, maker, usable, shared, size))
        elif tag.DRAWN in usable.of_requests and chance.random() < _DRAWING_SHARE:
            made = list(self._drawing(maker, usable))
            shared = set()
        elif FULL in shared:
            made = [(r, set()) for r in _full_batch(factory, chance)]
        else:
            size = max(chance.choice(_SIZES), 3 if shared - {MODE} else 1)
            made = list(self._mixed(factory, maker, usable, shared, size))
        made.sort(key=lambda pair: pair[0].seed is None)
        batch = [request for request, _ in made]
        if MODE in shared:
            mode = chance.choice(get_args(LogprobsMode)[1:])
            batch = [_in_mode(request, mode, factory) for request in batch]
        return self._with_events(batch, shared), [tags | shared for _, tags in made]

    def _mixed(
        self,
        factory: RequestFactory,
        maker: RequestGenerator,
        usable: Tags,
        shared: set[str],
        size: int,
    ) -> Iterator[tuple[Request, set[str]]]:
        chance, seeds = self._chance, 0
        offsets = draft_length(factory.info) + 1 if factory.capabilities.speculates else 1
        for _ in range(size):
            offset = chance.randrange(offsets) if chance.random() < 0.8 else offsets - 1
            own = self._novel(usable.of_requests, {*shared, f"offset {offset}"})
            if tag.CONTEXT_END in shared:
                own = own - {*tag.TARGETED, *tag.CHATS, tag.REHEARSED, tag.DRAWN, tag.SEED}
                own |= {tag.CONTEXT_END}
            may_follow = maker.awaits_a_turn and tag.NEXT_TURN in usable.of_requests
            if may_follow and not own & _HAS_A_PROMPT and chance.random() < _NEXT_TURNS:
                own.add(tag.NEXT_TURN)
            own -= {tag.SEED} if seeds >= 4 or shared & {PREEMPT, EXHAUST_CACHE} else set()
            own |= {tag.SHARED_PREFIX} if EXHAUST_CACHE in shared else set()
            if (request := maker.make(own, offset)) is not None:
                seeds += request.seed is not None
                # Not every tag can be had beside every other.
                parameters = {*tag.VALUES, *tag.TARGETED, tag.SEED, tag.LORA} - {"max_tokens"}
                yield request, own - (parameters - fields_set(request)) | {f"offset {offset}"}

    def _drawing(self, maker: RequestGenerator, usable: Tags) -> Iterator[tuple[Request, set[str]]]:
        chance = self._chance
        choices = [name for name in ("top_k", "top_p", "", "") if self._is_open(name, usable)]
        silent = {tag.SILENT} if chance.random() < 0.1 else set()
        filters = (name for name in _FILTERS if self._is_open(name, usable))
        besides = {name for name in filters if chance.random() < 0.25}
        own = {tag.DRAWN, chance.choice(choices)} | besides
        one = maker.make(own, 0) if chance.random() < 0.5 else None
        for number in range(20):
            own = {tag.DRAWN, chance.choice(choices)} - {""} | silent | besides
            own |= {tag.SEED} if number < 8 and self._is_open(tag.SEED, usable) else set()
            if (request := maker.make(own, 0)) is not None and one is not None:
                request = replace(
                    request, temperature=one.temperature, top_k=one.top_k, top_p=one.top_p
                )
            yield from [(request, own)] if request else []

    def _with_events(self, batch: Sequence[Request], shared: Collection[str]) -> Scenario:
        chance = self._chance
        if not batch or not {LATE, ABORT, PREEMPT, EXHAUST_CACHE} & {*shared}:
            return tuple(map(Submit, batch))
        first = max(sum(request.seed is not None for request in batch), 2)
        first = first if LATE in shared else len(batch)
        # The others wait on it, so it must be a stream, and should last.
        host = max(range(min(first, len(batch))), key=lambda n: batch[n].max_tokens or 0)
        streams = {host, aborted := chance.randrange(min(first, len(batch)))}
        steps: list[Step] = [
            Submit(replace(request, stream=True) if n in streams else request)
            for n, request in enumerate(batch)
        ]
        events: list[Step] = [Abort(aborted)] if ABORT in shared else []
        events += [ExhaustKvCache()] if EXHAUST_CACHE in shared else []
        events += [Preempt()] * (chance.randint(1, 2) if PREEMPT in shared else 0)
        timeline = steps[first:]
        for event in events:
            timeline.insert(chance.randint(0, len(timeline)), event)
        steps, waited = steps[:first], 0
        for event in timeline:
            waited += chance.randint(0 if waited else 1, 4)
            steps += [Wait(host, waited), event]
        return tuple(steps)

    def _novel(self, chances: dict[str, float], beside: set[str]) -> set[str]:
        """The least tried of a few random sets."""
        chance = self._chance
        open_tags = {name: p for name, p in chances.items() if not self._is_refused(name)}
        proposals = [
            {name for name, p in open_tags.items() if chance.random() < p}
            for _ in range(chance.randint(1, _PROPOSALS))
        ]

        def tries(tags: set[str]) -> float:
            counts = [self._tried[pair] for pair in _pairs(tags | beside)]
            return sum(counts) / len(counts)

        chosen = min(proposals, key=tries)
        self._tried.update(_pairs(chosen | beside))
        return chosen

    def _is_open(self, name: str, usable: Tags) -> bool:
        return not name or (name in usable.of_requests and not self._is_refused(name))

    def _is_refused(self, name: str) -> bool:
        is_refused = self._refused[name] >= _REFUSALS and name not in self._served
        return is_refused or name in self._left_out

    def _learn(
        self, scenario_run: ScenarioRun, tagged: Sequence[set[str]], maker: RequestGenerator
    ) -> None:
        unmet = set() if any(isinstance(e, Aborted) for e in scenario_run.trace) else {ABORT}
        unmet |= set() if counted_in(scenario_run.trace).preemptions else {PREEMPT, EXHAUST_CACHE}
        for response in responses(scenario_run):
            tags = tagged[response.outcome.request]
            if isinstance(response.outcome, Refused):
                self._refused.update(tags)
            elif response.completion is not None:
                self._served |= tags
                self._occurred.update(p for p in _pairs(tags - unmet) if p[0] != p[1] and p[0])
                maker.remember(response)


def _pairs(tags: set[str]) -> list[tuple[str, str]]:
    return list(itertools.combinations_with_replacement(sorted(tags or {""}), 2))


def _in_mode(request: Request, mode: LogprobsMode, factory: RequestFactory) -> Request:
    """Only what leaves the values of such a mode comparable."""
    kept = keeping(request, {"presence_penalty", "frequency_penalty", "stream"})
    is_bare = not (is_deterministic(request) or kept.presence_penalty or kept.frequency_penalty)
    heat = 0.7 if is_bare else 0.0
    return factory.within_reach(replace(kept, temperature=heat, logprobs=10, logprobs_mode=mode))


def _full_batch(factory: RequestFactory, chance: random.Random) -> Iterator[Request]:
    """Short and repetitive, so that all of them draft in one step."""
    phrases = [w.prompt[-2:] + w.expected[: w.block + 1] for w in factory.accepted_blocks[:4]]
    for _ in range(_FULL_BATCH):
        phrase = chance.choice(phrases or [factory.filler(6)])
        yield factory.request(2 * phrase + phrase[:2], chance.randint(28, 40), logprobs=5)
