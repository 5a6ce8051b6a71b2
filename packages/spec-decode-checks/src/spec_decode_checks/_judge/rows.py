"""What each check covered, in one line. A finding later turns a row to failed."""

from collections.abc import Sequence

from .._engine import EngineInfo, TokenBudget
from .._options import PARAMETER_CHECKS
from .._plan.boundaries import LONGEST_FILLED_CONTEXT
from .._report import Acceptance, Row, Status
from .noise import LARGEST_USEFUL_TOLERANCE, Noise
from .tally import CheckTally, Tally

# The scheduler leaves a step's last few tokens unused when no whole draft fits.
_FULL = 0.8


def noise_row(noise: Noise) -> Row:
    detail = f"the reference differs from itself by {noise.gaps.max():.2g}"
    if noise.grid:
        detail += f" and its logits are {noise.grid:g} apart"
    detail += f"; tolerance {noise.tolerance:.2g}"
    if noise.tolerance > LARGEST_USEFUL_TOLERANCE:
        advice = "too large to judge: use float32, or settings that make runs repeatable"
        return Row("noise-floor", "inconclusive", f"{detail}, {advice}")
    return Row("noise-floor", "passed", detail)


def acceptance_row(greedy: Acceptance | None, accepted: int, floor: float | None) -> Row:
    if not accepted:
        advice = "check that speculation is on, or give prompts that repeat themselves"
        return Row("acceptance", "inconclusive", f"no draft was accepted: {advice}")
    if greedy is None:
        status: Status = "passed" if floor is None else "inconclusive"
        return Row("acceptance", status, "the greedy prompts got no drafts")
    rate, length = greedy.rate, greedy.mean_length
    detail = (
        f"{rate.value:.0%} of greedy drafts ({rate.low:.0%} to {rate.high:.0%}); "
        f"{length.value:.2f} tokens a verification ({length.low:.2f} to {length.high:.2f})"
    )
    if floor is None or rate.value >= floor:
        return Row("acceptance", "passed", detail)
    status = "failed" if rate.high < floor else "inconclusive"
    return Row("acceptance", status, f"{detail}; the floor is {floor:.0%}")


def uncounted_row(doubt: str) -> Row:
    advice = "send a server no other traffic, and otherwise report the engine's counters"
    return Row("acceptance", "inconclusive", f"the draft counts cannot be true: {doubt}; {advice}")


def check_row(
    check: str,
    tally: Tally,
    info: EngineInfo,
    budget: TokenBudget | None,
    offsets: Sequence[int],
    drafts_are_counted: bool,
) -> Row:
    own = tally.by_check[check]
    refused = next(iter(own.refusals), None)
    if not own.requests:
        if refused is not None:
            return Row(check, "unsupported", refused)
        return _unasked_row(check, info, budget)
    status: Status = "passed"
    if check in PARAMETER_CHECKS:
        detail = f"{own.requests} requests; " + _offsets_detail(own, offsets)
        if not own.offsets.keys() - {0}:
            status = "uncovered"
            if refused is not None:
                return Row(check, "unsupported", refused)
    elif check == "logprobs":
        if not own.modes:
            return Row(check, "unsupported", "the candidate returns no logprobs")
        gaps = tally.all_gaps()
        modes = "all 4 modes" if len(own.modes) == 4 else ", ".join(sorted(own.modes))
        detail = f"{len(gaps):,} positions in {modes}; largest gap {gaps.max(initial=0):.2g}"
    elif check == "sampling":
        detail = f"{tally.reported.tokens + tally.unreported.tokens:,} tokens"
    elif check == "token-budget" and budget is not None:
        detail = (
            f"scheduler {budget.scheduler_tokens}, runner {budget.runner_tokens}; verification "
            f"filled a step to {budget.peak_verified}"
        )
        if budget.peak_verified < _FULL * budget.scheduler_tokens:
            status = "uncovered"
            detail += ": lower max_num_batched_tokens or raise max_num_seqs to fill a step"
    else:
        detail = f"{own.tokens:,} tokens"
    if check not in PARAMETER_CHECKS and not own.accepted:
        lack = "no draft was accepted" if drafts_are_counted else "drafts were not counted"
        status, detail = "inconclusive", f"{detail}; {lack}"
    if own.flips:
        detail += f"; {len(own.flips)} flipped by noise (margin up to {max(own.flips):.2g})"
    if refused is not None:
        detail += f"; {own.refusals.total()} unsupported ({refused})"
    return Row(check, status, detail)


def _unasked_row(check: str, info: EngineInfo, budget: TokenBudget | None) -> Row:
    if check == "token-budget" and budget is None:
        return Row(check, "unsupported", "this engine does not show its token budget")
    if check == "max-model-len" and info.max_model_len > LONGEST_FILLED_CONTEXT:
        detail = f"start the engines with max_model_len {LONGEST_FILLED_CONTEXT} or less"
        return Row(check, "uncovered", detail)
    return Row(check, "uncovered", "no request ran")


def _offsets_detail(own: CheckTally, wanted: Sequence[int]) -> str:
    if not own.offsets:
        return "the boundary was never reached"
    missed = [offset for offset in wanted if offset not in own.offsets]
    if not missed:
        return f"hit at every offset, 0 to {wanted[-1]}"
    return f"hit at offsets {_listed(sorted(own.offsets))}, not {_listed(missed)}"


def _listed(numbers: Sequence[int]) -> str:
    return ", ".join(map(str, numbers))
