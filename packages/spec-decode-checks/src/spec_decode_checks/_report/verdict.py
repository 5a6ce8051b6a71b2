"""Two recordings become a report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import UNSET

from .._checks import EVERY_CHECK
from .._checks._check import Observed
from .._engines.emulation import inert_settings
from .._findings.causes import Cause
from .._findings.comparison import Comparison
from .._model.recording import CandidateRecording, ReferenceRecording
from .._model.report import LOST, Bounds, Row, Verdict
from .._model.scenario import crash_in
from .._model.side import Role, Setup
from .._model.workload import SAMPLED_TOKENS
from .._secrets import has_a_mask
from . import measurements, rows
from .bounds import bounds
from .findings import finding_of
from .report import Report
from .wording import MAY_HIDE, bounds_phrase


def report_of(judged: Comparison, causes: Sequence[Cause]) -> Report:
    of_the_engine = [cause for cause in causes if cause.is_shared]
    causes = [cause for cause in causes if not cause.is_shared]
    reference, candidate, run = judged.reference, judged.candidate, judged.run
    identity, rates = judged.identity, judged.rates
    checks = list(_check_rows(judged))
    findings = [finding_of(cause, judged) for cause in causes]
    shared = _shared_crashes(reference, candidate)
    shared |= {c.at_home[0].check: MAY_HIDE for c in of_the_engine if c.reference_has_it}
    table = [
        rows.OTHER_DTYPE
        if judged.differs_in_dtype
        else rows.noise_row(run, identity, candidate.workload),
        *_emulation_rows(reference, candidate),
        *(check.row for check in checks),
        judged.acceptance_row,
    ]
    table = _with_failures(table, causes, shared)
    order = [row.name for row in table]
    findings.sort(key=lambda finding: order.index(finding.check))
    reference_drafts = any(own.finished.completion.drafts for own in reference.own_answers)
    workload = candidate.workload
    limit = workload.length_limit(identity.info.max_model_len)
    cap = limit if limit < identity.info.max_model_len else None
    final = {row.name: row for row in table}
    checks = [check._replace(row=final[check.row.name]) for check in checks]
    environment: dict[Role, Setup] = {
        "reference": reference.identity.setup,
        "candidate": identity.setup,
    }
    reach = bounds(
        run, checks, judged.capabilities, reference_drafts, cap, workload.wanted, environment
    )
    verdict, reason = _verdict(table, shared, reach)
    sameness = judged.recorded_apart and _sameness(reference, candidate)
    if verdict == "lossless" and sameness:
        verdict, reason = "inconclusive", sameness
    is_verified = reference.verified and candidate.verified
    return Report(
        verdict=verdict,
        reason=reason,
        model=identity.info.model,
        reference=reference.identity.info.name,
        candidate=identity.info.name,
        checks=table,
        findings=findings,
        coverage=measurements.coverage(judged),
        noise=measurements.noise_floor(run),
        acceptance=rates,
        sampling=measurements.sampling(run),
        notes=list(_notes(candidate, reference, may_be_damaged=bool(findings) and not is_verified)),
        bounds=reach,
        environment=environment,
        engine_bugs=[finding_of(cause, judged) for cause in of_the_engine] or UNSET,
    )


def _emulation_rows(reference: ReferenceRecording, candidate: CandidateRecording) -> Iterator[Row]:
    if reference.side and candidate.identity and candidate.identity.setup.emulation:
        for name in inert_settings(reference.side, candidate.side)[:1]:
            detail = f"{name} does nothing on an emulated GPU: compare on a real one"
            yield Row("emulation", "inconclusive", detail)


def _check_rows(judged: Comparison) -> Iterator[rows.CheckRow]:
    candidate, identity, run, rates = judged.candidate, judged.identity, judged.run, judged.rates
    info, capabilities = identity.info, identity.capabilities
    longest = info.draft_length or len(rates["greedy"].by_position if "greedy" in rates else ())
    shows_blocks = capabilities.speculates and not capabilities.is_text_only
    for name in candidate.workload.checks:
        is_lost = name in candidate.unfinished or candidate.identity is None
        if is_lost and EVERY_CHECK[name].runs_on(capabilities):
            yield rows.CheckRow(Row(name, "inconclusive", LOST))
            continue
        results = [r for r in run.results if r.response.check == name]
        observed = Observed(
            scenario_runs=candidate.runs_of(name),
            judged=[result for result in results if result.is_judged],
            run=run,
            info=info,
            capabilities=capabilities,
            workload=candidate.workload,
            pieces=judged.reference.pieces,
            offsets=range(longest + 1 if shows_blocks else 0),
        )
        yield rows.check_row(EVERY_CHECK[name], results, observed, not judged.doubt)


def _shared_crashes(reference: ReferenceRecording, candidate: CandidateRecording) -> dict[str, str]:
    only_candidate = (
        candidate.side.speculative_config and not reference.identity.capabilities.speculates
    )
    who = "the engine crashes without speculation" if only_candidate else "the reference crashes"
    return {
        scenario_run.check: f"{who} too: {crash.summary}"
        for scenario_run in candidate.scenario_runs
        if (crash := crash_in(scenario_run.trace)) and crash.signature in reference.shared_crashes
    }


def _with_failures(
    table: Sequence[Row], causes: Sequence[Cause], shared_crashes: dict[str, str]
) -> list[Row]:
    *others, last = table
    by_name = {row.name: row for row in others}
    by_name |= {check: Row(check, "inconclusive", why) for check, why in shared_crashes.items()}
    kinds = defaultdict(list)
    for cause in causes:
        home = cause.at_home[0].check
        own = (f for f in cause.failures if cause.hunks or not f.mismatch.duplicate_of)
        for check in {home, *(failure.check for failure in own)}:
            kinds[check].append(cause.smallest.mismatch.label + f" (see {home})" * (check != home))
    for check in sorted(kinds.keys() - {last.name}):
        by_name[check] = Row(check, "failed", ", ".join(dict.fromkeys(kinds[check])))
    return [*by_name.values(), last]


def _verdict(
    table: list[Row], shared_crashes: dict[str, str], reach: Bounds
) -> tuple[Verdict, str]:
    if failed := [row.name for row in table if row.status == "failed"]:
        return "broken", f"failed: {', '.join(failed)}"
    if rows.OTHER_DTYPE in table:
        return "inconclusive", rows.OTHER_DTYPE.detail
    # The root cause: a crash can leave no draft accepted, and that leaves every row unsure.
    if unsure := [row for row in reversed(table) if row.status == "inconclusive"]:
        cause = next((row for row in unsure if row.name in shared_crashes), unsure[0])
        return "inconclusive", f"{cause.name}: {cause.detail}"
    checks = table[1:-1]
    passed = sum(row.status == "passed" for row in checks)
    share = f"{passed} of {len(checks)} checks"
    optional = {name for name, check in EVERY_CHECK.items() if check.is_optional}
    optional |= {row.name for row in checks if row.detail == rows.BEYOND_TEXT}
    lacking = sum(row.status != "passed" and row.name not in optional for row in checks)
    if not passed or passed < lacking:
        few = f"only {share}" if passed else "no check"
        return "inconclusive", f"{few} could be carried out: the other rows say what they lack"
    return "lossless", f"no difference beyond noise in {share}, with {bounds_phrase(reach)}"


def _sameness(reference: ReferenceRecording, candidate: CandidateRecording) -> str | None:
    """Two recordings can be of one engine, and would agree."""
    side, of_reference, of_candidate = candidate.side, reference.identity, candidate.identity
    if of_candidate is None or (of_candidate.info, of_candidate.setup.commit) != (
        of_reference.info,
        of_reference.setup.commit,
    ):
        return None
    if side.url:
        is_one = of_reference.instance and of_reference.instance == of_candidate.instance
        return "both are recordings of one server: start it again between them" if is_one else None
    if reference.side != side or has_a_mask([side.env, side.kwargs, side.speculative_config]):
        return None
    options = "--candidate-kwargs, --candidate-env or --candidate-python"
    return f"both sides were started alike: give what differs as {options}"


def _notes(
    candidate: CandidateRecording, reference: ReferenceRecording, may_be_damaged: bool
) -> Iterator[str]:
    workload = candidate.workload
    yield from candidate.notes
    for role, dropped in (("candidate", candidate.dropped), ("reference", reference.dropped)):
        if dropped:
            yield f"Connections that the {role} dropped, and that were tried again: {len(dropped)}."
    if workload.quick and not workload.exploring:
        yield (
            f"A quick run samples up to {workload.sampled_tokens:,} tokens, not "
            f"{SAMPLED_TOKENS:,}, and tries each boundary {workload.repeats} times an offset: it "
            "can miss a slight bias and a rare boundary fault."
        )
    if may_be_damaged:
        yield "Recordings of version 1 have no checksum: replay a finding to rule out damage."
