"""Long outputs, and long prompts that end just short of each length at which engines change."""

import itertools
import random
from collections.abc import Iterator, Sequence

from .._model.recording import RequestResponse
from .._model.requests import TOP, Tokens
from .._model.scenario import PREFILL_SPEEDUP, Submit
from .._model.side import EngineInfo, Layout
from .._oracles.lookup import offsets_of
from ._boundary import BOUNDARY_TOP, listed
from ._check import Covered, Observed, Plan, Situation
from ._factory import AcceptedBlock, Fields, RequestFactory

# Sampled text does not loop, so a stale or misplaced cache entry shows in it.
_QUICK_OUTPUTS: tuple[tuple[int, Fields], ...] = (
    (320, {"logprobs": 5}),
    (320, {"temperature": 0.8, "logprobs": TOP}),
)
_OUTPUTS: tuple[tuple[int, Fields], ...] = (
    (1100, {"logprobs": 5}),
    (1100, {"temperature": 0.8, "logprobs": TOP}),
    (640, {"stream": True}),
    (640, {"temperature": 1.0, "top_k": 12, "stream": True}),
    (640, {"temperature": 0.6, "frequency_penalty": 0.05, "logprobs": TOP}),
)
_OPENING = 12
_SMALLEST_MARK = 32
_OUTPUT, _OWN_TOKENS = 16, 8
# Prompts up to this length share a batch. A longer one could stop the drafts of those beside it.
_BATCHED = 1024


class LongOutputs(Situation):
    name = "long-outputs"
    works_on_text = True

    def plan(self, factory: RequestFactory) -> Plan[None]:
        yield from self.ask(self._batch(factory))

    def work(self, factory: RequestFactory) -> float:
        return sum(submit.request.max_tokens or 0 for submit in self._batch(factory))

    def occurred(self, observed: Observed) -> Covered:
        longest = max(len(result.response.tokens) for result in observed.judged)
        unit = observed.capabilities.unit
        detail = f"{observed.tokens:,} {unit}, in outputs of up to {longest:,}"
        wanted = min(_QUICK_OUTPUTS[0][0], observed.info.max_model_len - _OPENING - 1)
        if longest >= wanted:
            return Covered("passed", detail)
        is_capped = observed.limit < observed.info.max_model_len
        remedy = "raise --max-length" if is_capped else f"let both sides give {wanted} {unit}"
        if observed.capabilities.is_text_only and not is_capped:
            remedy = "give prompts that get long answers"
        return Covered("uncovered", f"{detail}: {remedy}")

    def _batch(self, factory: RequestFactory) -> list[Submit]:
        outputs = _QUICK_OUTPUTS if factory.workload.quick else _OUTPUTS
        return [
            Submit(factory.request(factory.short(number)[-_OPENING:], length, **fields))
            for number, (length, fields) in enumerate(outputs)
        ]


class LongPrompts(Situation):
    name = "long-prompts"
    degrades_drafter = True
    works_on_text = True

    def plan(self, factory: RequestFactory) -> Plan[None]:
        marks = sorted(_marks(factory.capabilities.layout, factory.limit))
        accepted = next(iter(factory.accepted_blocks), AcceptedBlock(factory.short(0), (), 1))
        for _, group in itertools.groupby(marks, lambda mark: max(mark, _BATCHED)):
            endings = dict.fromkeys(group, accepted.prompt)
            # A long text changes what the model says. The second try aims at what it did say.
            for attempt in range(2):
                answered = yield from self.ask(_batch(factory, endings, accepted.prompt, attempt))
                endings = dict(_better_endings(factory, answered, list(endings)))

    def work(self, factory: RequestFactory) -> float:
        marks = _marks(factory.capabilities.layout, factory.limit)
        return sum(mark / PREFILL_SPEEDUP + 2 * _OUTPUT for mark in marks)

    def occurred(self, observed: Observed) -> Covered:
        marks = _marks(observed.capabilities.layout, observed.limit)
        judged = [result.response for result in observed.judged]
        offsets = {m: {*_offsets_at(m, judged, observed.info)} for m in sorted(marks)}
        if missed := [mark for mark in offsets if not offsets[mark]]:
            remedy = "give both sides the same max_model_len"
            if observed.capabilities.is_text_only:
                remedy = "the model ended at once, so give other prompts"
            return Covered("uncovered", f"no judged output passed {listed(missed)}: {remedy}")
        if 2 * (computed := max(each.computed for each in judged)) < max(marks):
            remedy = "start the engine again, with an empty cache"
            return Covered("uncovered", f"the cache left {computed} of a prompt at most: {remedy}")
        named = [f"{what} ({mark})" for mark, what in sorted(marks.items()) if what]
        detail = f"outputs passed {len(marks)} lengths up to {max(marks)}"
        detail += f", with {', '.join(named)}" if named else ""
        if observed.offsets:
            inside = sum(bool(hit - {0}) for hit in offsets.values())
            detail += f"; {inside} inside an accepted block"
        return Covered("passed", detail)


def _marks(layout: Layout, limit: int) -> dict[int, str]:
    """Each length to pass, with its name if it has one."""
    last = limit - _OUTPUT
    marks = dict.fromkeys([*(2**n for n in range(last.bit_length())), last], "")
    if block := layout.block_size:
        marks[-(-_SMALLEST_MARK // block) * block] = "a KV block's end"
    marks[layout.drafter_context or 0] = "the drafter's context"
    marks[layout.sliding_window or 0] = "the sliding window"
    least = min(_SMALLEST_MARK, layout.sliding_window or _SMALLEST_MARK)
    return {mark: name for mark, name in marks.items() if max(least, 4) <= mark <= last}


def _batch(
    factory: RequestFactory, endings: dict[int, Tokens], opening: Tokens, attempt: int
) -> Iterator[Submit]:
    """The neighbours come first, so that they decode while the long prompts are prefilled."""
    for number in range(2 if endings and not attempt else 0):
        yield factory.varied(number, factory.short(number + max(endings)), 2 * _OUTPUT)
    for mark, ending in endings.items():
        # Each begins in its own way, or the cache would leave little of it to compute.
        own = random.Random(f"{mark} {attempt}").choices(opening, k=_OWN_TOKENS)
        prompt = factory.padded(ending, mark - factory.lead - 1, (*own, *opening))
        yield Submit(factory.request(prompt, _OUTPUT, logprobs=BOUNDARY_TOP, **factory.stepwise))


def _better_endings(
    factory: RequestFactory, answered: Sequence[RequestResponse], marks: Sequence[int]
) -> Iterator[tuple[int, Tokens]]:
    by_length = {len(response.request.prompt): response for response in answered}
    if factory.is_text:
        # Nothing keeps the model from ending at once.
        ended = (mark for mark in marks if not [*_offsets_at(mark, answered, factory.info)])
        yield from ((mark, factory.short(1)) for mark in ended)
        return
    for mark in marks if factory.capabilities.speculates else ():
        response = by_length.get(mark - factory.lead - 1)
        if (
            response
            and response.completion
            and not any(_offsets_at(mark, [response], factory.info))
        ):
            for accepted in factory.accepted_blocks_of(
                response.request.prompt, response.completion
            )[:1]:
                yield mark, accepted.prompt[-_BATCHED // 4 :]


def _offsets_at(mark: int, answered: Sequence[RequestResponse], info: EngineInfo) -> Iterator[int]:
    """Where in its step the first token beyond the mark was emitted."""
    for response in answered:
        prompt, answer = response.request.prompt, response.completion
        if answer is not None and len(prompt) < mark < len(prompt) + len(answer.tokens):
            yield offsets_of(prompt, answer, info)[mark - len(prompt)]


CHECKS = (LongOutputs(), LongPrompts())
