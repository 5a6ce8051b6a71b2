"""Two recordings become a report."""

import functools
from collections.abc import Iterator, Sequence

import msgspec

from .._checks import REGISTRY
from .._checks._check import Observed
from .._model.errors import UsageError
from .._model.options import SAMPLED_TOKENS, Limits
from .._model.recording import AGAIN, CandidateRecording, ReferenceRecording, exchanges
from .._model.report import Acceptance, Bounds, Finding, Row, Verdict
from .._model.scenario import crash_in
from .._model.side import Identity
from .._oracles.acceptance import impossible_counts, later_rates
from .._oracles.assessment import Assessment
from .._oracles.noise import measure
from . import measurements, rows
from .bounds import bounds
from .echoes import mark_echoes
from .findings import answer_findings, crash_findings, other_findings
from .replay import replay_command
from .report import Report
from .wording import bounds_phrase


def judge(
    reference: ReferenceRecording,
    candidate: CandidateRecording,
    limits: Limits,
    recorded_apart: bool = False,
) -> Report:
    everything = list(exchanges(*candidate.episodes))
    if reference.run_id != candidate.run_id or len(reference.answers) != len(everything):
        raise UsageError(
            "the reference's recording answers another candidate recording: "
            "record the reference again, with --candidate"
        )
    identity = candidate.identity or reference.identity
    speculates = identity.capabilities.speculates or bool(candidate.side.speculative_config)
    capabilities = msgspec.structs.replace(identity.capabilities, speculates=speculates)
    run = Assessment(reference, candidate, measure(reference.noise, limits.tolerance))
    mark_echoes(run.judgements, candidate.effort.checks)
    doubt = impossible_counts(everything, identity.info.draft_length)
    rates = {} if doubt else measurements.acceptance_rates(candidate)
    coverage = measurements.coverage(run, identity.info, rates, with_drafts=not doubt)
    checks = list(
        _check_rows(candidate, identity, run, rates, reference.pieces, drafts_are_counted=not doubt)
    )
    floor, worn = limits.min_acceptance, None
    if doubt:
        accepted = rows.uncounted_row(doubt)
    elif speculates:
        accepted = rows.acceptance_row(rates.get("greedy"), run.judgements, floor)
        if accepted.status != "failed":
            worn = rows.worn_row(rates.get("greedy"), [*later_rates(candidate.episodes)], floor)
    else:
        accepted = rows.plain_row(floor)
    accepted = worn or accepted

    findings = _findings(reference, candidate, limits, run, accepted, is_worn=bool(worn))
    shared = _shared_crashes(reference, candidate)
    table = [rows.noise_row(run), *(check.row for check in checks), accepted]
    table = _with_failures(table, findings, shared)
    order = [row.name for row in table]
    findings.sort(key=lambda finding: order.index(finding.check))
    reference_drafts = any(own.finished.completion.drafts for own in reference.own_answers)
    limit = candidate.effort.length_limit(identity.info.max_model_len)
    cap = limit if limit < identity.info.max_model_len else None
    final = {row.name: row for row in table}
    checks = [check._replace(row=final[check.row.name]) for check in checks]
    reach = bounds(run, checks, capabilities, reference_drafts, cap)
    verdict, reason = _verdict(table, shared, reach)
    if verdict == "lossless" and recorded_apart and _are_the_same(reference, candidate):
        remedy = "give what differs as --candidate-kwargs, --candidate-env or --candidate-python"
        verdict, reason = "inconclusive", f"both sides were started alike: {remedy}"
    is_verified = reference.verified and candidate.verified
    return Report(
        verdict=verdict,
        reason=reason,
        model=identity.info.model,
        reference=reference.identity.info.name,
        candidate=identity.info.name,
        checks=table,
        findings=findings,
        coverage=coverage,
        noise=measurements.noise_floor(run),
        acceptance=rates,
        sampling=measurements.sampling(run),
        notes=list(_notes(candidate, may_be_damaged=bool(findings) and not is_verified)),
        bounds=reach,
    )


def _check_rows(
    candidate: CandidateRecording,
    identity: Identity,
    run: Assessment,
    rates: dict[str, Acceptance],
    pieces: dict[int, str],
    drafts_are_counted: bool,
) -> Iterator[rows.CheckRow]:
    info, capabilities = identity.info, identity.capabilities
    longest = info.draft_length or len(rates["greedy"].by_position if "greedy" in rates else ())
    for name in candidate.effort.checks:
        judgements = [j for j in run.judgements if j.exchange.episode.check == name]
        observed = Observed(
            episodes=[episode for episode in candidate.episodes if episode.check == name],
            judged=[judgement for judgement in judgements if judgement.is_judged],
            run=run,
            info=info,
            capabilities=capabilities,
            effort=candidate.effort,
            pieces=pieces,
            offsets=range(longest + 1 if capabilities.speculates else 0),
        )
        yield rows.check_row(REGISTRY[name], judgements, observed, drafts_are_counted)


def _findings(
    reference: ReferenceRecording,
    candidate: CandidateRecording,
    limits: Limits,
    run: Assessment,
    accepted: Row,
    is_worn: bool,
) -> list[Finding]:
    replay = functools.partial(replay_command, candidate, reference, limits)
    findings = [
        *answer_findings(run.judgements, candidate.effort.checks, reference.pieces, replay),
        *crash_findings(candidate, reference, replay),
        *other_findings(candidate, reference, replay),
    ]
    if accepted.status == "failed":
        greedy = (episode.scenario for episode in candidate.episodes if episode.check == "greedy")
        findings.append(
            Finding(
                check=accepted.name,
                kind="below the floor",
                message=accepted.detail,
                replay=replay(AGAIN if is_worn else accepted.name),
                scenario=next(greedy),
            )
        )
    return findings


def _shared_crashes(reference: ReferenceRecording, candidate: CandidateRecording) -> dict[str, str]:
    only_theirs = (
        candidate.side.speculative_config and not reference.identity.capabilities.speculates
    )
    who = "the engine crashes without speculation" if only_theirs else "the reference crashes"
    return {
        episode.check: f"{who} too: {crash.summary}"
        for episode in candidate.episodes
        if (crash := crash_in(episode.trace)) and crash.signature in reference.shared_crashes
    }


def _with_failures(
    table: Sequence[Row], findings: Sequence[Finding], shared_crashes: dict[str, str]
) -> list[Row]:
    *others, last = table
    by_name = {row.name: row for row in others}
    by_name |= {check: Row(check, "inconclusive", why) for check, why in shared_crashes.items()}
    for check in dict.fromkeys(finding.check for finding in findings if finding.check != last.name):
        kinds = dict.fromkeys(finding.kind for finding in findings if finding.check == check)
        by_name[check] = Row(check, "failed", ", ".join(kinds))
    return [*by_name.values(), last]


def _verdict(
    table: list[Row], shared_crashes: dict[str, str], reach: Bounds
) -> tuple[Verdict, str]:
    if failed := [row.name for row in table if row.status == "failed"]:
        return "broken", f"failed: {', '.join(failed)}"
    # The root cause: a crash can leave no draft accepted, and that leaves every row unsure.
    if unsure := [row for row in reversed(table) if row.status == "inconclusive"]:
        cause = next((row for row in unsure if row.name in shared_crashes), unsure[0])
        return "inconclusive", f"{cause.name}: {cause.detail}"
    checks = table[1:-1]
    passed = sum(row.status == "passed" for row in checks)
    share = f"{passed} of {len(checks)} checks"
    optional = {name for name, check in REGISTRY.items() if check.is_optional}
    lacking = sum(row.status != "passed" and row.name not in optional for row in checks)
    if not passed or passed < lacking:
        few = f"only {share}" if passed else "no check"
        return "inconclusive", f"{few} could be carried out: the other rows say what they lack"
    return "lossless", f"no difference beyond noise in {share}, with {bounds_phrase(reach)}"


def _are_the_same(reference: ReferenceRecording, candidate: CandidateRecording) -> bool:
    """Two recordings can be of one engine, and would agree."""
    theirs = candidate.identity
    alike = reference.side == candidate.side and candidate.side.url is None
    return alike and theirs is not None and theirs.info == reference.identity.info


def _notes(candidate: CandidateRecording, may_be_damaged: bool) -> Iterator[str]:
    effort = candidate.effort
    yield from candidate.notes
    if effort.quick:
        yield (
            f"A quick run samples up to {effort.sampled_tokens:,} tokens, not {SAMPLED_TOKENS:,}, "
            f"and tries each boundary {effort.repeats} times an offset: it can miss a slight bias "
            "and a rare boundary fault."
        )
    if may_be_damaged:
        yield "Recordings of version 1 have no checksum: replay a finding to rule out damage."
