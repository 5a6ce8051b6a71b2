"""One pass over all trials, which sends each to its judges and keeps what they say."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from .._engine import Completion, EngineInfo, Refusal
from .._lookup import blocks_of
from .._recording import Case, Opinion, Trial
from .._scores import Array, Scores, common_prefix, first, gaps
from . import logprobs, tokens
from .evidence import Evidence
from .problems import Flip, Problem, Standard


@dataclass
class CheckTally:
    requests: int = 0
    tokens: int = 0
    accepted: int = 0
    flips: list[float] = field(default_factory=list)
    refusals: Counter[str] = field(default_factory=Counter)
    offsets: Counter[int] = field(default_factory=Counter)  # where in a block the parameter bit
    modes: set[str] = field(default_factory=set)


class Tally:
    def __init__(self, info: EngineInfo, standard: Standard, checks: Iterable[str]) -> None:
        self._info = info
        self._standard = standard
        self._checks = set(checks)
        self.by_check: defaultdict[str, CheckTally] = defaultdict(CheckTally)
        self.problems: list[tuple[str, int, Problem]] = []  # check, trial number, problem
        self.gaps: dict[int, Array] = {}  # of raw logprobs, by trial number
        # Tokens that came with logprobs are weighed against those, which no noise separates from
        # the draw, while the logprobs are held to the reference's. The rest pay for the noise.
        self.reported = Evidence(info)
        self.unreported = Evidence(info)

    def add(self, number: int, trial: Trial, opinion: Opinion) -> None:
        case, answer = trial.case, trial.answer
        if case.check not in self._checks:
            return
        tally = self.by_check[case.check]
        refusal = answer.reason if isinstance(answer, Refusal) else opinion.refusal
        if isinstance(answer, Refusal) or (refusal is not None and not case.rescore):
            tally.refusals[str(refusal)] += 1
            return
        tally.requests += 1
        tally.tokens += len(answer.tokens)
        tally.accepted += sum(accepted for _, accepted in answer.drafts)
        for result in self._judge(number, case, answer, opinion):
            if isinstance(result, Flip):
                tally.flips.append(result.margin)
            else:
                # A wrong value is one fault, whichever check's request happened to show it.
                about_values = result.kind in ("wrong raw_logprobs", "wrong rank")
                check = "logprobs" if about_values and "logprobs" in self._checks else case.check
                self.problems.append((check, number, result))

    def _judge(
        self, number: int, case: Case, answer: Completion, opinion: Opinion
    ) -> Iterable[Problem | Flip]:
        if problem := logprobs.miscounted(answer):
            yield problem
            return
        yield from logprobs.wrong_ranks(answer, self._standard)
        if opinion.rerun is not None:
            yield from self._judge_by_rerun(number, case, answer, opinion.rerun, opinion.nudge)
        elif len(answer.tokens) != case.request.max_tokens:
            message = f"asked for {case.request.max_tokens} tokens, and got {len(answer.tokens)}"
            yield Problem("wrong ending", None, message)
        elif opinion.scores is None:
            yield Problem("unreadable tokens", None, f"the reference says: {opinion.refusal}")
        else:
            yield from self._judge_by_scores(number, case, answer, opinion.scores)

    def _judge_by_rerun(
        self, number: int, case: Case, answer: Completion, rerun: Completion, nudge: float | None
    ) -> Iterable[Problem | Flip]:
        yield from tokens.against_rerun(case.request, answer, rerun, nudge, self._standard)
        shared = common_prefix(answer.tokens, rerun.tokens)
        if shared and answer.logprobs is not None and rerun.logprobs is not None:
            own, reference = first(answer.logprobs, shared), first(rerun.logprobs, shared)
            yield from self._compare_values(number, case, answer, own, reference)
        blocks = blocks_of(case.request.prompt, answer, self._info)
        offsets = [offset for size in blocks for offset in range(size)][: shared + 1]
        # A penalty acts at every position, and the other parameters at one.
        if case.check != "penalties":
            bite = _bite(case, rerun)
            offsets = [] if bite is None else offsets[bite : bite + 1]
        self.by_check[case.check].offsets.update(offsets)

    def _judge_by_scores(
        self, number: int, case: Case, answer: Completion, reference: Scores
    ) -> Iterable[Problem | Flip]:
        request, own = case.request, answer.logprobs
        if own is not None:
            raw = request.logprobs_mode == "raw_logprobs"
            comparable = own if raw else logprobs.as_raw(request, own, reference)
            yield from self._compare_values(number, case, answer, comparable, reference)
        if request.temperature == 0:
            yield from tokens.against_scores(answer, reference, self._standard)
        elif case.check == "sampling":
            if own is not None:
                forbidden = self.reported.add(request, answer.tokens, own, label=number)
            else:
                error = self._standard.tolerance
                forbidden = self.unreported.add(request, answer.tokens, reference, error, number)
            for position in forbidden[:1].tolist():
                token = self._standard.name(answer.tokens[position])
                yield Problem("forbidden token", position, f"{token} lies outside top-k or top-p")

    def _compare_values(
        self, number: int, case: Case, answer: Completion, own: Scores, reference: Scores
    ) -> Iterable[Problem]:
        differences = gaps(own, reference)
        self.by_check["logprobs"].modes.add(case.request.logprobs_mode)
        if case.request.logprobs_mode == "raw_logprobs":
            self.gaps[number] = differences
        return logprobs.wrong_values(
            case.request, answer.tokens, own, reference, differences, self._standard
        )

    def all_gaps(self) -> Array:
        return np.concatenate([np.zeros(0, np.float32), *self.gaps.values()])


def _bite(case: Case, rerun: Completion) -> int | None:
    """Where the parameter under test first changed or ended the reference's output."""
    changed = common_prefix(case.unconstrained, rerun.tokens)
    if changed < min(len(case.unconstrained), len(rerun.tokens)):
        return changed
    if rerun.finish_reason != "length" or case.check in ("max-tokens", "max-model-len"):
        return len(rerun.tokens) - 1
    return None
