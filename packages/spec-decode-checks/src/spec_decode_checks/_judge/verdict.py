"""Two recordings become a report."""

import math

import msgspec
import numpy as np

from .._engine import Completion, EngineInfo
from .._errors import UsageError
from .._options import SAMPLED_TOKENS, Limits
from .._recording import CandidateRecording, ReferenceRecording
from .._report import Acceptance, Coverage, Finding, NoiseFloor, Report, Row, Sampling, Verdict
from .._scores import Array
from . import rows
from .acceptance import acceptance, impossible_counts
from .evidence import ALARM
from .findings import crash_findings, replay_command, trial_findings
from .noise import Noise, measure
from .problems import Standard
from .tally import Tally

_CURVE_POINTS = 200
_SMALLEST_DECADE = -4


def judge(reference: ReferenceRecording, candidate: CandidateRecording, limits: Limits) -> Report:
    if reference.run_id != candidate.run_id or len(reference.opinions) != len(candidate.trials):
        raise UsageError(
            "the reference's recording answers another candidate recording: "
            "record the reference again, with --candidate"
        )
    info = (candidate.identity or reference.identity).info
    if doubt := impossible_counts(candidate.trials, info.draft_length):
        candidate = _without_drafts(candidate)
    noise = measure(reference.noise, limits.tolerance)
    tally = Tally(info, Standard(noise.tolerance, reference.pieces), candidate.effort.checks)
    for number, pair in enumerate(zip(candidate.trials, reference.opinions, strict=True)):
        tally.add(number, *pair)

    rates = _acceptance(candidate)
    coverage = _coverage(candidate, noise, _smallest_leniency(tally, noise, info, rates))
    longest = info.draft_length or len(rates["greedy"].by_position if "greedy" in rates else ())
    table = [
        rows.noise_row(noise),
        *(
            rows.check_row(check, tally, info, candidate.budget, range(longest + 1), not doubt)
            for check in candidate.effort.checks
        ),
        rows.uncounted_row(doubt)
        if doubt
        else rows.acceptance_row(rates.get("greedy"), coverage.accepted, limits.min_acceptance),
    ]
    findings = [
        *trial_findings(candidate, reference, tally, noise),
        *crash_findings(candidate, reference),
        *_whole_run_findings(candidate, reference, table[-1], limits),
    ]
    if limits.tolerance is not None:
        suffix = f" --tolerance {limits.tolerance}"
        findings = [msgspec.structs.replace(f, replay=f.replay + suffix) for f in findings]
    shared = {
        c.check: c.summary for c in candidate.crashes if c.signature == reference.shared_crash
    }
    table = _with_failures(table, findings, shared)
    order = [row.name for row in table]
    findings.sort(key=lambda finding: order.index(finding.check))
    verdict, reason = _verdict(table, shared)
    return Report(
        verdict=verdict,
        reason=reason,
        model=info.model,
        reference=reference.identity.info.name,
        candidate=info.name,
        checks=table,
        findings=findings,
        coverage=coverage,
        noise=NoiseFloor(
            tolerance=noise.tolerance,
            largest_gaps=noise.largest_by_kind,
            reference_decades=_decades(noise.gaps, noise.tolerance),
            candidate_decades=_decades(tally.all_gaps(), noise.tolerance),
        ),
        acceptance=rates,
        sampling=_sampling(tally),
        notes=_notes(candidate),
    )


def _without_drafts(candidate: CandidateRecording) -> CandidateRecording:
    replace = msgspec.structs.replace
    trials = [
        replace(t, answer=replace(t.answer, drafts=())) if isinstance(t.answer, Completion) else t
        for t in candidate.trials
    ]
    return replace(candidate, trials=trials)


def _verdict(table: list[Row], shared_crashes: dict[str, str]) -> tuple[Verdict, str]:
    if failed := [row.name for row in table if row.status == "failed"]:
        return "broken", f"failed: {', '.join(failed)}"
    # The root cause: a crash can leave no draft accepted, and that leaves every row unsure.
    if unsure := [row for row in reversed(table) if row.status == "inconclusive"]:
        cause = next((row for row in unsure if row.name in shared_crashes), unsure[0])
        return "inconclusive", f"{cause.name}: {cause.detail}"
    checks = table[1:-1]
    passed = sum(row.status == "passed" for row in checks)
    if not passed:
        return "inconclusive", "no check could be carried out"
    return "lossless", f"no difference beyond noise in {passed} of {len(checks)} checks"


def _with_failures(
    table: list[Row], findings: list[Finding], shared_crashes: dict[str, str]
) -> list[Row]:
    by_name = {row.name: row for row in table}
    for check, summary in shared_crashes.items():
        detail = f"the engine crashes without speculation too: {summary}"
        by_name[check] = Row(check, "inconclusive", detail)
    for check in dict.fromkeys(finding.check for finding in findings):
        if check != "acceptance":
            kinds = dict.fromkeys(f.kind for f in findings if f.check == check)
            by_name[check] = Row(check, "failed", ", ".join(kinds))
    last = by_name.pop("acceptance")
    return [*by_name.values(), last]


def _whole_run_findings(
    candidate: CandidateRecording, reference: ReferenceRecording, accepted: Row, limits: Limits
) -> list[Finding]:
    findings = []
    budget = candidate.budget
    if budget is not None and budget.runner_tokens < budget.scheduler_tokens:
        message = (
            f"the scheduler may send {budget.scheduler_tokens} tokens a step "
            f"(max_num_batched_tokens), but the runner holds {budget.runner_tokens} "
            "(max_num_tokens)"
        )
        replay = replay_command(candidate, reference, "token-budget")
        findings.append(
            Finding(check="token-budget", kind="too small", message=message, replay=replay)
        )
    if accepted.status == "failed":
        replay = replay_command(candidate, reference, "greedy")
        replay += f" --min-acceptance {limits.min_acceptance}"
        findings.append(
            Finding(
                check="acceptance", kind="below the floor", message=accepted.detail, replay=replay
            )
        )
    return findings


def _smallest_leniency(
    tally: Tally, noise: Noise, info: EngineInfo, rates: dict[str, Acceptance]
) -> float | None:
    # Against a noisy reference, tokens without logprobs show far less than their number suggests.
    weighed = (
        tally.reported if tally.reported.tokens or noise.tolerance > 1e-3 else tally.unreported
    )
    smallest = weighed.smallest_leniency()
    if smallest is None or info.lookup_range:
        return smallest
    # Other drafts are unknown. The effect shows only where the draft was the likeliest token.
    agreement = rates["greedy"].by_position[0].value if "greedy" in rates else 0
    return smallest / agreement if agreement else None


def _coverage(candidate: CandidateRecording, noise: Noise, leniency: float | None) -> Coverage:
    answers = [
        trial.answer
        for trial in candidate.trials
        if isinstance(trial.answer, Completion) and trial.case.check in candidate.effort.checks
    ]
    steps = [step for answer in answers for step in answer.drafts if step[0]]
    tokens = sum(len(answer.tokens) for answer in answers)
    accepted = sum(accepted for _, accepted in steps)
    rejected = sum(accepted < drafted for drafted, accepted in steps)
    # Engines also count what an ending then cut off, and the last of a block is its bonus.
    accepted = min(accepted, tokens)
    rejected = min(rejected, tokens - accepted)
    return Coverage(
        tokens=tokens,
        accepted=accepted,
        rejected=rejected,
        bonus=min(sum(step[0] == step[1] for step in steps), tokens - accepted - rejected),
        smallest_logprob_error=noise.tolerance,
        smallest_leniency=leniency,
    )


def _acceptance(candidate: CandidateRecording) -> dict[str, Acceptance]:
    """Over the prompts as given: the other checks' requests are chosen for their acceptance."""
    rates = {
        check: acceptance(
            [
                trial.answer.drafts
                for trial in candidate.trials
                if trial.case.check == check and isinstance(trial.answer, Completion)
            ]
        )
        for check in ("greedy", "sampling")
    }
    return {check: rate for check, rate in rates.items() if rate is not None}


def _sampling(tally: Tally) -> Sampling:
    curves = {"with logprobs": tally.reported.history, "without logprobs": tally.unreported.history}
    return Sampling(
        alarm=math.log10(ALARM),
        evidence={
            name: [*curve[: -1 : max(len(curve) // _CURVE_POINTS, 1)], curve[-1]]
            for name, curve in curves.items()
            if curve
        },
    )


def _decades(gaps: Array, tolerance: float) -> dict[int, int]:
    """Counted from the tolerance, so that no decade holds both noise and faults."""
    relative = gaps.astype(float) / max(tolerance, 1e-9)
    decades = np.ceil(np.log10(np.maximum(relative, 0.9 * 10.0**_SMALLEST_DECADE)))
    values, counts = np.unique(decades.astype(int), return_counts=True)
    return dict(zip(values.tolist(), counts.tolist(), strict=True))


def _notes(candidate: CandidateRecording) -> list[str]:
    effort = candidate.effort
    notes = list(candidate.notes)
    if effort.quick:
        notes.append(
            f"A quick run samples up to {effort.sampled_tokens:,} tokens, not {SAMPLED_TOKENS:,}, "
            f"and tries each boundary {effort.repeats} times an offset: it can miss a slight bias "
            "and a rare boundary fault."
        )
    return notes
