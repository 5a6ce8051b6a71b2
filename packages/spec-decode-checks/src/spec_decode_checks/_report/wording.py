"""Sentences that the terminal and the page share."""

import re
from collections.abc import Iterator, Mapping

import msgspec

from .._model.report import Bounds, ChangedLines, Finding, Result
from .._model.requests import Request
from .._model.scenario import submits
from .._model.side import Role, Setup

ENGINE_BUGS = "Bugs of the engine, which are not due to the change"
MAY_HIDE = "a bug of the engine gives wrong answers on both sides, and may hide one of the change"
_SHOWN_IDS = 12
_SHOWN_CHANGES = 20
_SHOWN_CHARACTERS = 200
_TRACEBACK_LINES = 8


def coverage_sentence(report: Result) -> str:
    coverage = report.coverage
    if report.bounds and (unit := report.bounds.unit):
        covered = f"Covered {coverage.tokens:,} {unit}. All lengths are in {unit}."
        if not report.noise.largest_gaps:
            return covered
        return f"{covered} Smallest visible logprob error: {coverage.smallest_logprob_error:.2g}."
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
    unit, outputs = bounds.unit or "tokens", f"outputs of up to {bounds.longest_output:,}"
    lengths = f"prompts of up to {bounds.longest_prompt:,} {unit} and {outputs}"
    if bounds.longest_output and not bounds.longest_prompt:
        lengths = f"{outputs} {unit}, whose prompts may all have come from the cache"
    return lengths + f"; not tested: {', '.join(bounds.not_tested)}" * bool(bounds.not_tested)


def emulation_limits(environment: Mapping[Role, Setup] | msgspec.UnsetType) -> list[str]:
    """What each emulated GPU leaves untested."""
    by_gpu: dict[str, set[str]] = {}
    for setup in (environment or {}).values():
        if setup.emulation:
            by_gpu.setdefault(setup.emulation.gpu, set()).update(setup.emulation.references)
    return [
        f"the compiled kernels of the emulated {gpu}"
        + f" (torch references stood in for {', '.join(sorted(names))})" * bool(names)
        for gpu, names in by_gpu.items()
    ]


def bounds_sentence(report: Result) -> str:
    """A lossless verdict has its bounds in its own line."""
    if not report.bounds or report.verdict == "lossless":
        return ""
    return f"Judged {bounds_phrase(report.bounds)}."


def finding_heading(finding: Finding) -> str:
    return f"{finding.check}: {finding.kind}" + (f" ({finding.count} times)" * (finding.count > 1))


def finding_text(finding: Finding) -> Iterator[str]:
    yield finding_heading(finding)
    yield f"  {finding.message}"
    if (excerpt := finding.excerpt) is not None:
        before = "".join([*excerpt.prompt, *excerpt.before][-12:])
        yield f"  text:    {before!r} >>{excerpt.token!r}<<"
    if request := finding_request(finding):
        yield f"  request: {request}"
    for line in finding.traceback.splitlines()[-_TRACEBACK_LINES:]:
        yield f"  | {line}"
    for name, value in finding_facts(finding):
        yield f"  {name + ':':<9}{value}"
    for hunk in finding.hunks or ():
        yield f"  hunk:    {hunk.file}:{hunk.line}"
        yield from (f"  {line}" for line in hunk.diff.splitlines())
    yield f"  replay:  {finding.replay}"


def finding_facts(finding: Finding) -> list[tuple[str, str]]:
    known, again = finding.known, finding.recurrence
    facts = {
        "when": finding.conditions,
        "recurs": again and f"{again.times} of {again.tries} times in a fresh engine",
        "base": "it fails too, with the candidate's arguments" * (finding.hunks == []),
        "id": finding.id,
        "known": known and (" ".join(filter(None, (known.reason, known.link))) or "yes"),
        "script": finding.reproducer,
    }
    return [(name, value) for name, value in facts.items() if value]


def place_of(lines: ChangedLines) -> str:
    span = f":{lines.first}" * bool(lines.first) + f"-{lines.last}" * (lines.last > lines.first)
    return lines.file + span


def change_lines(report: Result) -> list[str]:
    """The report's JSON has them all."""
    text = []
    for ran, title in ((True, "Changed, and ran:"), (False, "Changed, and did not run:")):
        some = [lines for lines in report.changes or () if lines.ran == ran]
        text += [title] * bool(some)
        for lines in some[:_SHOWN_CHANGES]:
            text.append(f"  {place_of(lines)}  {lines.text[:_SHOWN_CHARACTERS]}")
            text += [] if ran else [f"    needs {lines.reach}"]
        text += [f"  and {len(some) - _SHOWN_CHANGES} more"] * (len(some) > _SHOWN_CHANGES)
    return text


def printable(text: str) -> str:
    """Engines' and users' words never steer a terminal, nor spoil XML."""
    controls = r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]"
    return re.sub(controls, lambda found: ascii(found[0])[1:-1], text)


def source_lines(report: Result) -> list[str]:
    setups = (report.environment or {}).items()
    return [f"{role}: {_source(setup)}" for role, setup in setups if setup.source]


def _source(setup: Setup) -> str:
    return setup.source + f", at commit {setup.commit}" * bool(setup.commit)


def setup_lines(setup: Setup) -> Iterator[str]:
    yield from [f"imported from: {_source(setup)}"] if setup.source else []
    yield from (f"{name}: {version}" for name, version in setup.versions.items())
    emulated = f", an emulated {setup.emulation.gpu}" if setup.emulation else ""
    yield f"device: {setup.device or 'not told'}{emulated}"
    yield f"dtype: {setup.dtype or 'not told'}"
    yield from (f"{name}={value}" for name, value in setup.variables.items())


def finding_request(finding: Finding) -> str:
    """The report's JSON has the token ids in full."""
    if not finding.requests:
        return ""
    smallest = min(finding.requests, key=lambda request: len(request.prompt))
    text = _request(smallest, finding.prompt or None)
    if (batch := len(submits(finding.scenario or ())) or len(finding.requests)) > 1:
        text += f", in a batch of {batch}"
    if earlier := sum(len(submits(scenario)) for scenario in finding.earlier or ()):
        text += f", after {earlier} other" + "s" * (earlier > 1)
    return text if finding.position is None else f"{text}; at output position {finding.position}"


def _request(request: Request, text: str | None) -> str:
    # An engine's own default temperature is 1.
    fields = {"temperature": request.temperature} | msgspec.to_builtins(request)
    prompt = list(fields.pop("prompt"))
    parts = [f"a prompt of {len(prompt)} tokens" + f" {prompt}" * (len(prompt) <= _SHOWN_IDS)]
    if text is not None:
        parts[0] = f"prompt={'...' * (len(text) > _SHOWN_CHARACTERS)}{text[-_SHOWN_CHARACTERS:]!r}"
    if chat := fields.pop("chat", None):
        parts[0] += f" (a chat of {len(chat['messages'])} messages)"
    for name, value in fields.items():
        if isinstance(value, tuple):
            value = f"{len(value)} ids" if len(value) > _SHOWN_IDS else repr(list(value))
        elif isinstance(value, str):
            value = repr(value)
        parts.append(f"{name}={value}")
    return ", ".join(parts)
