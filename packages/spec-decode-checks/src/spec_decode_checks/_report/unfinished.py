"""What can be said of a run that was cut short."""

from msgspec.structs import replace

from .._model.recording import CandidateRecording, ReferenceAnswer, ReferenceRecording, responses
from .._model.report import Row
from .._model.side import Identity
from .._model.traits import parameters_of
from .._oracles.gaps import own_scores
from .report import Report

_INTERRUPTED = "the run was interrupted"


def without_a_reference(candidate: CandidateRecording, identity: Identity) -> ReferenceRecording:
    """The candidate is held to itself: a greedy token must be the best in its own logprobs."""
    answers = []
    for response in responses(*candidate.scenario_runs):
        is_plain = parameters_of(response.request) <= {"logprobs"}
        own = own_scores(response.completion) if response.completion and is_plain else None
        answers.append(ReferenceAnswer(scores=own))
    unknown = replace(identity, info=replace(identity.info, name="not started"))
    return ReferenceRecording(
        run_id=candidate.run_id, side=None, identity=unknown, answers=answers, verified=False
    )


def as_unfinished(report: Report) -> Report:
    """Nothing has passed."""
    rows = [
        row if row.status == "failed" else Row(row.name, "inconclusive", _INTERRUPTED)
        for row in report.checks
    ]
    return replace(
        report,
        verdict="broken" if report.findings else "inconclusive",
        reason=f"{report.reason}; {_INTERRUPTED}" if report.findings else _INTERRUPTED,
        checks=rows,
        notes=["The reference had not answered everything, and may share a crash."],
    )
