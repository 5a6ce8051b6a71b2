"""Logprobs in every mode, in batches that mix draft lengths with prompts in chunked prefill."""

import itertools
from typing import Any, get_args

from .._model.kinds import Kind
from .._model.requests import TOP, LogprobsMode, Request, Tokens
from .._model.scenario import Submit
from .._oracles.gaps import all_gaps
from ._check import Check, Covered, Observed, Plan
from ._factory import RequestFactory

_LONGEST_CHUNKED_PROMPT = 400
_MODES = get_args(LogprobsMode)
_VARIANTS: tuple[dict[str, Any], ...] = (
    {},
    {"presence_penalty": -0.5},
    {"frequency_penalty": 0.1},
    {"temperature": 0.7},
)


class Logprobs(Check):
    name = "logprobs"
    claims = frozenset(
        {Kind.WRONG_RAW_LOGPROBS, Kind.WRONG_RANK, Kind.SYSTEMATIC_ERROR, Kind.MISSING_LOGPROBS}
    )
    works_on_text = True

    def plan(self, factory: RequestFactory) -> Plan[None]:
        repeats, length = factory.workload.repeats, factory.workload.greedy_tokens // 2
        # Continued prompts draft at once and bare ones seldom do, so a step mixes draft lengths.
        pairs = zip(factory.continued, factory.prompts, strict=False)
        short = [prompt for pair in pairs for prompt in pair][: 2 * repeats + 2]
        tops = itertools.cycle((TOP, 5, None, 1, TOP))
        # The long prompts come last, so that their chunks share steps with the others' drafts.
        yield from self.ask(
            Submit(factory.request(prompt, length, logprobs=next(tops)))
            for prompt in (*short, *_chunked_prompts(factory))
        )
        varied = list(zip(factory.continued[: 4 * (repeats // 2)], itertools.cycle(_VARIANTS)))
        has_modes = factory.capabilities.top_logprobs and not factory.is_text
        for mode in _MODES[1:] if has_modes else ():
            yield from self.ask(
                Submit(factory.request(prompt, length, logprobs=TOP, logprobs_mode=mode, **fields))
                for prompt, fields in varied
            )

    def rescores(self, request: Request) -> bool:
        return request.temperature > 0 or request.logprobs_mode == "raw_logprobs"

    def coverage(self, observed: Observed) -> Covered:
        compared = (r for r in observed.run.results if r.comparison is not None)
        modes = {result.response.request.logprobs_mode for result in compared}
        if not modes or not observed.run.noise.is_known:
            side = "candidate" if observed.run.noise.is_known else "reference"
            lack = "their noise is not known" if modes else f"the {side} returns no logprobs"
            return Covered("unsupported", lack)
        gaps = all_gaps(observed.run.raw_comparisons)
        named = "all 4 modes" if len(modes) == len(_MODES) else ", ".join(sorted(modes))
        detail = f"{len(gaps):,} positions in {named}; largest gap {gaps.max(initial=0):.2g}"
        return Covered("passed", detail)


def _chunked_prompts(factory: RequestFactory) -> list[Tokens]:
    length = min(_LONGEST_CHUNKED_PROMPT, factory.limit - 24)
    return [
        factory.filler(length - 7 * n, start=3 + 11 * n) for n in range(factory.workload.repeats)
    ]


CHECKS = (Logprobs(),)
