"""How far a verdict reaches."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import UNSET

from .._checks import REGISTRY
from .._model.kinds import Kind
from .._model.report import Bounds
from .._model.requests import TOP
from .._model.side import Capabilities, Role, Setup
from .._oracles.run_result import RunResult
from .._text_only.judge import NEAR_TIE
from .rows import BEYOND_TEXT, CheckRow
from .wording import emulation_limits

_MOST_NAMED = 3


def bounds(
    run: RunResult,
    rows: Sequence[CheckRow],
    candidate: Capabilities,
    reference_drafts: bool,
    cap: int | None,
    asked: Sequence[str],
    environment: Mapping[Role, Setup],
) -> Bounds:
    judged = [r.response for r in run.results if r.is_judged and r.response.completion]
    return Bounds(
        longest_prompt=max((e.computed for e in judged), default=0),
        longest_output=max((len(e.tokens) for e in judged), default=0),
        not_tested=[
            *_not_tested(run, rows, candidate, reference_drafts, cap, asked),
            *_on_a_cpu(rows, environment["candidate"]),
            *emulation_limits(environment),
        ],
        unit=candidate.unit if candidate.is_text_only else UNSET,
    )


def _not_tested(
    run: RunResult,
    rows: Sequence[CheckRow],
    candidate: Capabilities,
    reference_drafts: bool,
    cap: int | None,
    asked: Sequence[str],
) -> Iterator[str]:
    if cap is not None:
        yield f"sequences of over {cap:,} {candidate.unit} (--max-length)"
    if candidate.is_text_only:
        yield from _beyond_text(run, sum(row.detail == BEYOND_TEXT for row, _ in rows))
    for row, is_partial in (each for each in rows if each.row.detail != BEYOND_TEXT):
        if row.status in ("unsupported", "uncovered"):
            yield f"{row.name} ({row.status})"
        elif is_partial:
            yield f"part of {row.name} (unsupported)"
    if 0 < candidate.top_logprobs < TOP:
        yield f"more than {candidate.top_logprobs} logprobs (unsupported)"
    has_no_logprobs = run.sampled.unreported.tokens and not run.sampled.reported.tokens
    if "sampling" in asked and run.noise.is_coarse and has_no_logprobs:
        yield "a sampling bias within the noise (the candidate gives too few logprobs)"
    excused = (breach for result in run.results for breach in result.excused)
    # A field that neither side has leaves nothing to test.
    for label in sorted({breach.label for breach in excused if breach.kind != Kind.MISSING_FIELD}):
        yield f"{label} (the reference has it too)"
    if not candidate.speculates:
        is_sure = not candidate.is_text_only
        yield "speculation (the candidate has none)" if is_sure else "whether a draft was accepted"
    elif reference_drafts:
        yield "faults of speculation that both sides share"
    left_out = [name for name in REGISTRY if name not in asked]
    yield from left_out if len(left_out) <= _MOST_NAMED else [f"{len(left_out)} other checks"]


def _on_a_cpu(rows: Sequence[CheckRow], setup: Setup) -> Iterator[str]:
    has_passed = any((row.name, row.status) == ("token-budget", "passed") for row, _ in rows)
    if has_passed and setup.device == "cpu":
        yield "the profile run's second sampler pass (vLLM skips it on a CPU)"


def _beyond_text(run: RunResult, checks: int) -> Iterator[str]:
    if checks:
        yield f"{checks} checks that need more than OpenAI's protocol"
    if any(result.flips for result in run.results):
        yield "text after a flip by noise"
        if not run.noise.is_known:
            yield f"a wrong choice between tokens that are under {NEAR_TIE} nats apart"
    if run.paired:
        yield "a slight sampling bias"
