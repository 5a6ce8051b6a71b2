"""What each check covered, in one line. A finding later turns a row to failed."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from .._checks._check import Check, Observed
from .._model.report import DUPLICATE, Row
from .._model.scenario import Aborted, Refused
from .._model.side import Feature, Identity
from .._model.workload import Workload
from .._oracles.gaps import all_gaps
from .._oracles.noise import LARGEST_USEFUL_TOLERANCE
from .._oracles.refusals import Served
from .._oracles.request_result import RequestResult
from .._oracles.run_result import RunResult

BEYOND_TEXT = "needs more than OpenAI's protocol"
_LACKING: dict[Feature, str] = {
    "token-budget": "this engine does not show its token budget",
    "steps": "this engine does not show its steps",
    "choices": "this engine gives one choice",
    "json-schema": "this engine takes no JSON schema",
    "tools": "this engine takes no tools",
    "reasoning": "needs vLLM's `reasoning_parser`",
    "lora": "needs vLLM or SGLang, and an adapter in --lora",
    "recurrent": "needs vLLM, and a model with recurrent layers",
    "vllm-parameters": "needs vLLM",
    "llm-parameters": "needs offline vLLM",
    "images": "needs vLLM, and a model that reads images",
}


class CheckRow(NamedTuple):
    row: Row
    is_partial: bool = False  # some of its requests were refused, or could not be judged


OTHER_DTYPE = Row(
    "noise-floor",
    "inconclusive",
    "the candidate's dtype is coarser than the reference's: give both the same, or --tolerance",
)


def noise_row(run: RunResult, identity: Identity, workload: Workload) -> Row:
    noise, finer = run.noise, _less_noise(identity, workload)
    if not noise.by_kind:
        given = f"; tolerance {noise.tolerance:.2g}" if noise.is_given else ""
        return Row("noise-floor", "unsupported", f"the reference returns no logprobs{given}")
    detail = f"the reference differs from itself by {all_gaps(noise.comparisons).max():.2g}"
    if noise.grid:
        detail += f" and its logits are {noise.grid:g} apart"
    detail += f"; tolerance {noise.tolerance:.2g}"
    if noise.tolerance > LARGEST_USEFUL_TOLERANCE:
        advice = f"too large to judge: use {finer}"
        return Row("noise-floor", "inconclusive", f"{detail}, {advice}")
    if run.spikes is None or not run.spikes.count:
        return Row("noise-floor", "passed", detail)
    if run.spikes.are_suspect:
        advice = (
            f"too many for chance and too few for proof: raise --sampled-tokens, or use {finer}"
        )
        return Row("noise-floor", "inconclusive", f"{detail}; {run.spikes}, {advice}")
    if run.has_doubtful_spikes:
        advice = f"and they may be a rare fault: use {finer}, or `run`, which sends them again"
        return Row("noise-floor", "inconclusive", f"{detail}; {run.spikes}, {advice}")
    if run.repeated:
        return Row("noise-floor", "passed", f"{detail}; {run.spikes}, and {run.repeated} repeat")
    return Row("noise-floor", "passed", f"{detail}; {run.spikes}, which rare spikes explain")


def _less_noise(identity: Identity, workload: Workload) -> str:
    """vLLM's kernels for LoRA, MLA and gated delta nets take 16 bits only."""
    features, dtype = identity.capabilities.features, identity.setup.dtype
    # A server does not tell what kind its recurrent layers are.
    is_narrow = workload.lora or "no-float32" in features or ("recurrent" in features and not dtype)
    finest = "float16" if is_narrow else "float32"
    return "settings that make runs repeatable" if dtype == finest else finest


def check_row(
    check: Check,
    results: Sequence[RequestResult],
    observed: Observed,
    drafts_are_counted: bool,
) -> CheckRow:
    is_text = observed.capabilities.is_text_only
    if is_text and not check.works_on_text:
        return CheckRow(Row(check.name, "unsupported", BEYOND_TEXT))
    if lacking := sorted(check.needs - observed.capabilities.features):
        return CheckRow(Row(check.name, "unsupported", _LACKING[lacking[0]]))
    declined = {_key(r): reason for r in results if (reason := _why_declined(r))}
    reason = next(iter(declined.values()), None)
    if not observed.judged:
        covered = check.without_requests(observed)
        return CheckRow(Row(check.name, *(("unsupported", reason) if reason else covered)))
    status, detail = check.coverage(observed)
    if original := next(
        (p.duplicate_of for r in results for p in r.mismatches if p.duplicate_of), None
    ):
        detail = f"{DUPLICATE} {original}"
        return CheckRow(Row(check.name, "inconclusive", detail), is_partial=reason is not None)
    if status == "uncovered" and reason is not None:
        return CheckRow(Row(check.name, "unsupported", reason))
    if status == "unsupported":
        return CheckRow(Row(check.name, status, detail))
    if observed.offsets and check.needs_accepted_draft and not observed.has_accepted_draft:
        lack = "no draft was accepted" if drafts_are_counted else "drafts were not counted"
        status, detail = "inconclusive", f"{detail}; {lack}"
    if flips := [margin for result in results for margin in result.flips]:
        detail += f"; {len(flips)} flipped by noise (margin up to {max(flips):.2g})"
    if reason is not None:
        detail += f"; {len(declined)} unsupported ({reason})"
    if doubt := _doubt(results, observed):
        status, detail = "inconclusive", f"{detail}; {doubt}"
    return CheckRow(Row(check.name, status, detail), is_partial=reason is not None)


def _doubt(results: Sequence[RequestResult], observed: Observed) -> str | None:
    judged = observed.judged
    if undecided := sum(result.undecided for result in results):
        if observed.capabilities.is_text_only:
            return (
                f"{undecided} texts differ by more than the reference's noise is known to explain: "
                f"use a finer dtype, allow logprobs, or give --tolerance"
            )
        return (
            f"{undecided} tokens differ, and the reference cannot show by how much: "
            "allow it logprobs and logit_bias, or give --tolerance"
        )
    # A whole kind of request that one side lacks is unsupported, and does not count here.
    kinds = Served([result.response for result in judged])
    wanted = (r for r in results if not isinstance(r.response.outcome, Aborted))
    asked = {_key(r) for r in wanted if r.is_judged or kinds.has_kind(r.response.request)}
    done = {_key(result) for result in judged}
    if 2 * len(done) < len(asked):
        return f"only {len(done)} of {len(asked)} requests could be judged"
    return None


def _key(result: RequestResult) -> bytes:
    """A refused request is asked again, and counts once."""
    return msgspec.msgpack.encode(msgspec.structs.replace(result.response.request, logprobs=None))


def _why_declined(result: RequestResult) -> str | None:
    if isinstance(outcome := result.response.outcome, Refused):
        return outcome.reason or "refused without a reason"
    limit = result.reference.limit
    return None if limit is None else f"the reference says: {limit}"
