"""One finding as a script: an engine's part, the requests, and a way of judging the answers."""

import itertools
import math
import shlex
from pathlib import Path
from typing import Any, NamedTuple

from .._engines.interpreter import engine_folder
from .._findings.causes import Cause
from .._findings.comparison import Comparison
from .._findings.failures import Failure
from .._model.case import Case
from .._model.kinds import Kind
from .._model.recording import START
from .._model.report import Finding
from .._model.requests import Request, is_deterministic
from .._model.scenario import Abort, ExhaustKvCache, Preempt, ProfileRun, Step, Submit, Wait
from .._report.replay import PROGRAM
from .._runner.identity import PROBES
from .engines import Fields, Target, target_of
from .leads import leads_of
from .linker import comment, link
from .probes import probe_of
from .text_probes import text_probe_of

# Beyond this, the script would be data and nobody would read it.
_MOST_REQUESTS, _MOST_TOKENS = 300, 100_000
_UNANSWERED = (Kind.CRASH, Kind.MALFORMED_ANSWER, Kind.ERRATIC_REFUSAL)
_LEAST_TRIES, _MOST_TRIES = 3, 300
_MISSED_ONCE_IN = 1000
_HEADING = '''\
#!/usr/bin/env python3
"""Exits with 1 while the bug is there, 0 once it is fixed, and 125 if it cannot be tried."""

'''
_DATA = "_engines.script_data"
_SNIPPETS = [f"_reproducers.snippets.{name}" for name in ("observations", "judges", "starts")]
_EVENTS = {Preempt: "preempt", ExhaustKvCache: "exhaust_kv_cache", ProfileRun: "profile"}


class _Plan(NamedTuple):
    case: Case
    arguments: Fields
    aliases: dict[str, str]


def script_of(finding: Finding, cause: Cause, judged: Comparison) -> tuple[str, bool]:
    """And whether it needs only the engine. If not, it runs the finding's replay command."""
    candidate, plan = judged.candidate, _plan(cause, judged)
    lines = [f"{finding.id}: {finding.message}"]
    lines += [f"When: {finding.conditions}."] if finding.conditions else []
    lines += [f"Run it as: {command_of(finding, judged)}", *_texts(cause.smallest)]
    heading = _HEADING + "".join(map(comment, lines)) + "\n"
    if not plan or len(plan.case.requests) > _MOST_REQUESTS or plan.case.tokens > _MOST_TOKENS:
        data = _for_a_replay(finding, judged)
        return heading + link([_DATA, *_SNIPPETS], data, {}, "run_the_checks_again"), False
    case, aliases, context = plan.case, plan.aliases, judged.identity.info.max_model_len
    target = target_of(candidate.side, candidate.identity, context)
    shared, (*earlier, steps) = _as_data(case, target)
    data = target.data | {
        "PARAMETERS": shared,
        "EARLIER": earlier,
        "STEPS": steps,
        "ARGUMENTS": plan.arguments,
        "CONTEXT": context,
        "TIMEOUT": candidate.timeout,
        "LOGPROBS_MODE": case.requests[-1].logprobs_mode if case.requests else "raw_logprobs",
        "COUNTS_DRAFTS": finding.kind == Kind.LOW_ACCEPTANCE,
    }
    data |= {"TOLERATED_ERRORS": []} if finding.kind in _UNANSWERED else {}
    has_events = any(isinstance(step, tuple) for some in (*earlier, steps) for step in some)
    is_stepwise = has_events or any(request.stream for request in case.requests)
    if is_stepwise and candidate.side.engine == "vllm" and not candidate.side.url:
        aliases |= {"generate": "generate_in_steps"}
    return heading + link([_DATA, *_SNIPPETS, *target.modules], data, aliases, target.entry), True


def command_of(finding: Finding, judged: Comparison) -> str:
    """How its script is started, but for the variables."""
    words = shlex.split(finding.replay)
    before = [] if judged.candidate.side.url else words[: words.index(PROGRAM)]
    return shlex.join([*before, "python", Path(str(finding.reproducer)).name])


def _for_a_replay(finding: Finding, judged: Comparison) -> Fields:
    parts = itertools.groupby(shlex.split(finding.replay), lambda word: word != "&&")
    lines = (list(words) for is_a_command, words in parts if is_a_command)
    commands = [words[words.index(PROGRAM) + 1 :] for words in lines]
    if (checkout := judged.candidate.side.env.get("PYTHONPATH")) is not None:
        pairs = list(itertools.pairwise(commands[0]))
        place = pairs.index(("--candidate-env", f"PYTHONPATH={checkout}"))
        del commands[0][place : place + 2]
    return {
        "ARGUMENTS": {"commands": commands, "has_a_checkout": bool(checkout), "kind": finding.kind},
        "FOLDERS": [engine_folder(judged.candidate.side.engine)],
    }


def _plan(cause: Cause, judged: Comparison) -> _Plan | None:
    failure, info, tolerance = cause.smallest, judged.identity.info, judged.run.noise.tolerance
    case, kind, tally = failure.case, failure.kind, failure.tally

    def by(judge: str, case: Case = case, observe: str = "nothing", /, **arguments: Any) -> _Plan:
        return _Plan(case, arguments, {"judge": judge, "observe": observe})

    if judged.is_text and (kind == Kind.LOW_ACCEPTANCE or not judged.candidate.side.url):
        return None
    if kind in _UNANSWERED:
        if fails_to_start := failure.check == START and judged.candidate.identity is None:
            case = Case((Submit(Request(prompt=(1, 2, 3), max_tokens=1, logprobs=1)),))
        ensure = "ensure_text" if judged.is_text else "ensure_whole"
        aliases = {"observe": "nothing" if kind == Kind.CRASH else ensure}
        arguments = {"tries": _tries(cause), "fails_to_start": fails_to_start}
        plan = _Plan(case, arguments, aliases | {"attempt": "attempt_in_a_child"})
        return plan if case.scenario else None
    if tally is not None and kind == Kind.DEPENDENT_CHOICES:
        return by("count_equal_choices", requests=tally.batches, border=tally.border)
    if tally is not None:
        what = ascii(tally.event(failure.pieces))[1:-1]
        own = {k: v for k, v in tally._asdict().items() if k not in ("hits", "draws")}
        return by(
            "count_draws", request=case.failing_request, what=what, border=tally.border, **own
        )
    if kind == Kind.SYSTEMATIC_ERROR and not judged.is_text:
        leads = leads_of(judged.run.results, judged.candidate.runs_of("greedy")[0], info)
        error = abs(leads.error) if leads else 0
        return leads and by("compare_leads", leads.case, tolerance=error / 2, leads=leads.rows)
    if kind == Kind.UNREPEATED_SEED:
        return by("compare_repeats", request=case.failing_request)
    if kind == Kind.LOW_ACCEPTANCE:
        return by("measure_acceptance", floor=judged.thresholds.min_acceptance)
    if kind == Kind.WRONG_PROMPT:
        prompts = dict(zip(PROBES, map(list, judged.reference.identity.probes), strict=False))
        return by("compare_tokenizers", prompts=prompts)
    if kind == Kind.RUNNER_TOO_SMALL:
        return by("compare_budgets", Case(()))
    if failure.result is None or failure.is_of_the_whole_run:
        return None
    probe = (
        text_probe_of(failure.result, failure.mismatch, tolerance)
        if judged.is_text
        else probe_of(failure.result, failure.mismatch, tolerance, info.max_model_len)
    )
    if probe is None:
        return None
    tries = _tries(cause) if is_deterministic(case.request) or not probe.after else _MOST_TRIES
    own = {k: v for k, v in probe._asdict().items() if k != "observe"}
    within = "" if probe.tolerance is None else f", to within {probe.tolerance}"
    own |= {"what": ascii(probe.what.capitalize() + within)[1:-1], "where": list(probe.where)}
    observe = probe.observe.__name__
    return by("compare_answers", case, observe, request=case.failing_request, tries=tries, **own)


def _tries(cause: Cause) -> int:
    times, tries = (cause.recurrence.times, cause.recurrence.tries) if cause.recurrence else (1, 3)
    if cause.needs_its_own_repeat:
        return 2 * tries
    if times == tries and all(map(is_deterministic, cause.smallest.case.requests)):
        return _LEAST_TRIES
    needed = math.log(_MISSED_ONCE_IN) / -math.log1p(-max(times, 0.3) / (tries + 2))
    return min(max(math.ceil(needed), _LEAST_TRIES), _MOST_TRIES)


def _texts(failure: Failure) -> list[str]:
    if failure.is_in_text or failure.result is None:
        return []
    said = failure.result.response.tokens
    parts = {"The prompt": failure.case.request.prompt[-60:], "The wrong answer": said[-30:]}
    return [
        f"{name} ends: {''.join(failure.pieces.get(token, '?') for token in tokens)!r}"
        for name, tokens in parts.items()
    ]


def _as_data(case: Case, target: Target) -> tuple[Fields, list[list[Any]]]:
    """Every parameter stands once for all requests, or in each."""
    each = [target.fields(request) for request in case.requests]
    shared = {
        name: value
        for name, value in (each[0] if each else {}).items()
        if name not in ("prompt", "input_ids", "messages")
        and all(f.get(name, f) == value for f in each)
    }

    def as_data(step: Step) -> Any:
        match step:
            case Submit(request):
                return {k: v for k, v in target.fields(request).items() if k not in shared}
            case Wait(request, tokens):
                return "wait", request, tokens
            case Abort(request):
                return "abort", request
        return (_EVENTS[type(step)],) if type(step) in _EVENTS else None

    steps = ([as_data(step) for step in scenario] for scenario in (*case.earlier, case.scenario))
    return shared, [[step for step in some if step is not None] for some in steps]
