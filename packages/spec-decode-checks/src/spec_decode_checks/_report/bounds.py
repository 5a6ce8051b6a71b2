"""How far a verdict reaches."""

from collections.abc import Iterator, Sequence

from .._checks import REGISTRY
from .._model.report import Bounds
from .._model.requests import TOP
from .._model.scenario import MISSING
from .._model.side import Capabilities
from .._oracles.assessment import Assessment
from .rows import CheckRow

_MOST_NAMED = 3


def bounds(
    run: Assessment,
    rows: Sequence[CheckRow],
    candidate: Capabilities,
    reference_drafts: bool,
    cap: int | None,
    asked: Sequence[str],
) -> Bounds:
    judged = [j.exchange for j in run.judgements if j.is_judged and j.exchange.completion]
    return Bounds(
        longest_prompt=max((len(e.request.prompt) for e in judged), default=0),
        longest_output=max((len(e.tokens) for e in judged), default=0),
        not_tested=list(_not_tested(run, rows, candidate, reference_drafts, cap, asked)),
    )


def _not_tested(
    run: Assessment,
    rows: Sequence[CheckRow],
    candidate: Capabilities,
    reference_drafts: bool,
    cap: int | None,
    asked: Sequence[str],
) -> Iterator[str]:
    if cap is not None:
        yield f"sequences of over {cap:,} tokens (--max-length)"
    for row, is_partial in rows:
        if row.status in ("unsupported", "uncovered"):
            yield f"{row.name} ({row.status})"
        elif is_partial:
            yield f"part of {row.name} (unsupported)"
    if 0 < candidate.top_logprobs < TOP:
        yield f"more than {candidate.top_logprobs} logprobs (unsupported)"
    if run.noise.is_coarse and run.sampled.unreported.tokens and not run.sampled.reported.tokens:
        yield "a sampling bias within the noise (the candidate gives too few logprobs)"
    excused = {kind for judgement in run.judgements for kind in judgement.excused}
    # A field that neither side has leaves nothing to test.
    for kind in sorted(kind for kind in excused if not kind.endswith(MISSING)):
        yield f"{kind} (the reference has it too)"
    if not candidate.speculates:
        yield "speculation (the candidate has none)"
    elif reference_drafts:
        yield "faults of speculation that both sides share"
    left_out = [name for name in REGISTRY if name not in asked]
    yield from left_out if len(left_out) <= _MOST_NAMED else [f"{len(left_out)} other checks"]
