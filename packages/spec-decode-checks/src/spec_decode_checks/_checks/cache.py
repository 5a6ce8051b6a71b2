"""Prefix-cache hits: on shared prompts, and on what an earlier turn generated."""

from collections.abc import Iterator, Sequence

from .._model.recording import ScenarioRun
from .._model.requests import Tokens
from .._model.scenario import counted_in, submits
from .._model.scores import common_prefix
from ._check import Covered, Observed, Plan, Situation
from ._factory import Fields, RequestFactory

# EAGLE drops the last block of a hit, so a hit takes two, and three are tried where they fit.
_BLOCKS = 3
_LEAST_SHARED = 48
_QUESTION, _ANSWER = 20, 16
_APART: tuple[tuple[str, Fields], ...] = (
    ("vllm-parameters", {"cache_salt": "a"}),
    ("vllm-parameters", {"cache_salt": "b"}),
    ("llm-parameters", {"skip_reading_prefix_cache": True}),
)


class PrefixCache(Situation):
    name = "prefix-cache"
    works_on_text = True

    def plan(self, factory: RequestFactory) -> Plan[None]:
        block, count = factory.kv_block, factory.workload.repeats // 2 + 2
        room = factory.limit - _QUESTION - _ANSWER - 1
        blocks = min(max(_BLOCKS, -(-_LEAST_SHARED // block)), room // block)
        prefix = factory.filler(blocks * block or room, start=101)
        # Cold, so that they share blocks which are still being filled. Then warm.
        for turn in (0, count):
            questions = [factory.short(turn + n)[-_QUESTION:] for n in range(count - 1)]
            yield from self.ask(
                factory.varied(number, prefix + question, _ANSWER)
                for number, question in enumerate([*questions, ()])
            )
        # A salt keeps them apart, and a request may decline what is cached.
        for feature, apart in _APART:
            if feature in factory.capabilities.features:
                yield from self.ask([factory.varied(0, prefix + questions[0], 4, **apart)])
        # The first answer starts shortly before a block ends, and fills the next if that fits.
        length = max(len(prefix) - (block if blocks > 1 else 0) - _ANSWER, 1)
        first = yield from self.ask(
            factory.varied(
                number,
                factory.padded(factory.short(number), length, start=211 + 17 * number),
                len(prefix) - length + 2 + number,
            )
            for number in range(count - 1)
        )
        yield from self.ask(
            factory.varied(
                number,
                turn.request.prompt + turn.tokens + factory.short(number)[-_QUESTION // 2 :],
                _ANSWER,
            )
            for number, turn in enumerate(first)
        )

    def occurred(self, observed: Observed) -> Covered:
        requests = f"{len(observed.judged)} requests"
        if all(counted_in(each.trace).cached_tokens is None for each in observed.scenario_runs):
            remedy = "turn on the engine's statistics, if it has any"
            return Covered("uncovered", f"{requests}; cache hits were not counted: {remedy}")
        hits, generated = map(sum, zip(*_hits(observed.scenario_runs), strict=True))
        detail = f"{requests}; {hits:,} tokens came from the cache"
        if hits and observed.capabilities.is_text_only:
            return Covered("passed", detail)
        if generated:
            return Covered("passed", f"{detail}, {generated:,} or more from an earlier answer")
        needed = (_BLOCKS - 1) * (observed.capabilities.layout.block_size or 0) + 2 * _QUESTION
        remedy = (
            f"allow sequences of {needed} tokens"
            if observed.limit < needed
            else "enable prefix caching, and let it keep generated tokens"
        )
        return Covered("uncovered", f"{detail}, and none from an earlier answer: {remedy}")


def _hits(scenario_runs: Sequence[ScenarioRun]) -> Iterator[tuple[int, int]]:
    """Of each scenario: all hits, and those beyond what any other prompt could have left."""
    seen: list[Tokens] = []
    for scenario_run in scenario_runs:
        explained = 0
        for submit in submits(scenario_run.scenario):
            explained += max((common_prefix(submit.request.prompt, p) for p in seen), default=0)
            seen.append(submit.request.prompt)
        hits = counted_in(scenario_run.trace).cached_tokens or 0
        # The first prompts may have been cached before this check, and follow no answer.
        follows_an_answer = scenario_run is scenario_runs[-1]
        yield hits, max(hits - explained, 0) * follows_an_answer


CHECKS = (PrefixCache(),)
