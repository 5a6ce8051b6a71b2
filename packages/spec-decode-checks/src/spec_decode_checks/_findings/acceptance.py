"""Whether enough drafts were accepted, at the start of a run and later."""

from collections.abc import Sequence

from .._model.recording import CandidateRecording, responses
from .._model.report import Acceptance, Row, Status
from .._model.side import Capabilities
from .._oracles.acceptance import LaterRate, acceptance
from .._oracles.repeats import LONGEST_OUTPUT
from .._oracles.request_result import RequestResult

# A drafter whose acceptance fell this many times counts as dead.
_DEAD = 3


def acceptance_rates(
    candidate: CandidateRecording, capabilities: Capabilities
) -> dict[str, Acceptance]:
    """Over the prompts as given: the other checks' requests are chosen for their acceptance."""
    rates = {}
    for check in ("greedy", "sampling"):
        asked = responses(*candidate.runs_of(check))
        # The many draws at one context are chosen for their acceptance too.
        asked = (
            e for e in asked if check == "greedy" or (e.request.max_tokens or 0) > LONGEST_OUTPUT
        )
        answers = [e.completion for e in asked if e.completion is not None]
        stepwise = [answer for answer in answers if not capabilities.sums_up(answer)]
        if rate := acceptance([a.drafts for a in stepwise or answers], are_totals=not stepwise):
            rates[check] = rate
    return rates


def acceptance_row(
    greedy: Acceptance | None, results: Sequence[RequestResult], floor: float | None
) -> Row:
    if not _accepted(results):
        advice = "check that speculation is on, or give prompts that repeat themselves"
        return Row("acceptance", "inconclusive", f"no draft was accepted: {advice}")
    if greedy is None:
        status: Status = "passed" if floor is None else "inconclusive"
        return Row("acceptance", status, "the greedy prompts got no drafts")
    rate, length = greedy.rate, greedy.mean_length
    detail = f"{rate.value:.0%} of greedy drafts ({rate.low:.0%} to {rate.high:.0%})"
    if length is not None:
        detail += f"; {length.value:.2f} tokens a verification"
        detail += f" ({length.low:.2f} to {length.high:.2f})"
    if floor is None or rate.value >= floor:
        return Row("acceptance", "passed", detail)
    status = "failed" if rate.high < floor else "inconclusive"
    return Row("acceptance", status, f"{detail}; the floor is {floor:.0%}")


def degraded_row(
    greedy: Acceptance | None, later: Sequence[LaterRate], floor: float | None
) -> Row | None:
    """If the same prompts get fewer drafts accepted than they did at the start."""
    worst = min(later, key=lambda again: again.rate.high, default=None)
    if greedy is None or worst is None or worst.rate.high >= worst.first.low:
        return None
    rate, detail = worst.rate, f"{worst.first.value:.0%} of greedy drafts at first"
    detail += f", and {rate.value:.0%} ({rate.low:.0%} to {rate.high:.0%}) after {worst.after}"
    if floor is not None and rate.value < floor:
        status: Status = "failed" if rate.high < floor else "inconclusive"
        return Row("acceptance", status, f"{detail}; the floor is {floor:.0%}")
    if rate.high * _DEAD < worst.first.low:
        advice = "the later checks met little speculation; --min-acceptance makes this a failure"
        return Row("acceptance", "inconclusive", f"{detail}: {advice}")
    return None


def uncounted_row(doubt: str) -> Row:
    advice = "send a server no other traffic, and otherwise report the engine's counters"
    return Row("acceptance", "inconclusive", f"the draft counts cannot be true: {doubt}; {advice}")


def plain_row(floor: float | None, is_sure: bool) -> Row:
    status: Status = "unsupported" if floor is None else "inconclusive"
    why = "does not speculate" if is_sure else "counts no drafts, and may not speculate at all"
    return Row("acceptance", status, f"the candidate {why}")


def _accepted(results: Sequence[RequestResult]) -> bool:
    answers = (result.response.completion for result in results)
    return any(accepted for answer in answers if answer for _, accepted in answer.drafts)
