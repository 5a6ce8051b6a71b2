"""Sentences that the terminal and the page share."""

import msgspec

from .._model.report import Bounds, Coverage, Finding, Result
from .._model.requests import Request
from .._model.scenario import submits

_SHOWN_IDS = 6


def coverage_sentence(coverage: Coverage) -> str:
    seen = f"a logprob error of {coverage.smallest_logprob_error:.2g}"
    if coverage.smallest_scale_error:
        seen += f", logits that are steadily {coverage.smallest_scale_error:.1%} off"
    if coverage.smallest_leniency is not None:
        seen += f", and acceptance that is {coverage.smallest_leniency:.0%} too lenient"
    covered = f"Covered {coverage.tokens:,} tokens"
    if coverage.accepted or coverage.rejected:
        covered += (
            f": {coverage.accepted:,} accepted, {coverage.rejected:,} rejected and "
            f"{coverage.bonus:,} bonus positions"
        )
    return f"{covered}. Smallest visible effect: {seen}."


def bounds_phrase(bounds: Bounds) -> str:
    lengths = (
        f"prompts of up to {bounds.longest_prompt:,} tokens and outputs of up to "
        f"{bounds.longest_output:,}"
    )
    return lengths + f"; not tested: {', '.join(bounds.not_tested)}" * bool(bounds.not_tested)


def bounds_sentence(report: Result) -> str:
    """A lossless verdict has its bounds in its own line."""
    if not report.bounds or report.verdict == "lossless":
        return ""
    return f"Judged {bounds_phrase(report.bounds)}."


def finding_heading(finding: Finding) -> str:
    return f"{finding.check}: {finding.kind}" + (f" ({finding.count} times)" * (finding.count > 1))


def finding_request(finding: Finding) -> str:
    """The report's JSON has the token ids in full."""
    if not finding.requests:
        return ""
    text = _request(min(finding.requests, key=lambda request: len(request.prompt)))
    if (batch := len(submits(finding.scenario or ())) or len(finding.requests)) > 1:
        text += f", in a batch of {batch}"
    return text if finding.position is None else f"{text}; at output position {finding.position}"


def _request(request: Request) -> str:
    fields = msgspec.to_builtins(request)
    parts = [f"a prompt of {len(fields.pop('prompt'))} tokens"]
    if chat := fields.pop("chat", None):
        parts[0] += f" (a chat of {len(chat['messages'])} messages)"
    for name, value in fields.items():
        if isinstance(value, tuple):
            value = f"{len(value)} ids" if len(value) > _SHOWN_IDS else repr(list(value))
        elif isinstance(value, str):
            value = repr(value)
        parts.append(f"{name}={value}")
    return ", ".join(parts)
