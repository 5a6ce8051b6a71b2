"""One finding as a script: an engine's part, the requests, and a way of looking at the answers."""

import itertools
import math
import pprint
import re
import shlex
import textwrap
from typing import Any

import jinja2

from .._engines.interpreter import engine_folder
from .._model.case import Case
from .._model.recording import START
from .._model.report import Finding
from .._model.requests import Request, is_pinned
from .._model.scenario import Abort, Preempt, ProfileRun, Squeeze, Step, Submit, Wait
from .._report.causes import Cause
from .._report.failures import BELOW_THE_FLOOR, CRASH, DEPENDENT, STEADY_ERROR, Failure
from .._report.replay import PROGRAM
from .._report.verdict import Judged
from .._report.wording import tally_event
from .._runner.identity import PROBES
from .engines import Fields, Target, target_of
from .leads import leads_of
from .probes import probe_of
from .text_probes import text_probe_of

_WIDTH = 100
# Beyond this, the script would be data and nobody would read it.
_MOST_REQUESTS, _MOST_TOKENS = 300, 100_000
_UNANSWERED = (CRASH, "malformed answer", "erratic refusal")
_LEAST_TRIES, _MOST_TRIES = 3, 300
_MISSED_ONCE_IN = 1000


def environment() -> jinja2.Environment:
    found = jinja2.Environment(
        loader=jinja2.PackageLoader("spec_decode_checks._reproducers"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    found.filters |= {"literal": _literal, "comment": _comment, "repr": repr, "ascii": ascii}
    found.filters["to_dict"] = dict
    return found


def script_of(finding: Finding, cause: Cause, judged: Judged) -> tuple[str, bool]:
    """And whether it needs only the engine. If not, it runs the finding's replay command."""
    view, case, details = _view(cause, judged) or ("replay", Case(()), {})
    if len(case.requests) > _MOST_REQUESTS or case.tokens > _MOST_TOKENS:
        view, case = "replay", Case(())
    heading = {"finding": finding, "view": view, "command": command_of(finding, judged)}
    if view == "replay":
        parts = itertools.groupby(shlex.split(finding.replay), lambda word: word != "&&")
        lines = (list(words) for is_a_command, words in parts if is_a_command)
        commands = [words[words.index(PROGRAM) + 1 :] for words in lines]
        checkout = judged.candidate.side.env.get("PYTHONPATH")
        if checkout is not None:
            place = next(
                n
                for n, pair in enumerate(itertools.pairwise(commands[0]))
                if pair == ("--candidate-env", f"PYTHONPATH={checkout}")
            )
            del commands[0][place : place + 2]
        settings = {
            "folder": engine_folder(judged.candidate.side.engine),
            "checkout": bool(checkout),
        }
        return _render("replay", commands=commands, **settings, **heading), False
    target = target_of(judged.candidate.side, judged.candidate.identity, case)
    shared, scenarios = _spelled(case, target)
    probe = details.get("probe")
    source = f"{probe.got} {probe.expected}" if probe else details.pop("reads", "")
    names = {
        name for fields in map(target.fields, case.requests) for name in fields if fields[name]
    }
    events = {step[0] for steps in scenarios for step in steps if isinstance(step, tuple)}
    script = _render(
        "script",
        engine=target.template,
        shared=shared,
        scenarios=scenarios,
        victim=case.victim,
        reads={"tokens", *re.findall(r"answer\.(\w+)", source)},
        uses=names | events,
        events=events,
        timeout=judged.candidate.timeout,
        context=judged.identity.info.max_model_len,
        **heading | target.settings | details,
    )
    return script, True


def command_of(finding: Finding, judged: Judged) -> str:
    """How its script is started, but for the variables."""
    words = shlex.split(finding.replay)
    before = [] if judged.candidate.side.url else words[: words.index(PROGRAM)]
    return shlex.join([*before, "python", f"{finding.id}.py"])


def _view(cause: Cause, judged: Judged) -> tuple[str, Case, Fields] | None:
    failure, info = cause.smallest, judged.identity.info
    case, kind, tally = failure.case, failure.kind, failure.tally
    if judged.is_text and (kind == BELOW_THE_FLOOR or not judged.candidate.side.url):
        return None
    if kind in _UNANSWERED:
        is_at_the_start = failure.check == START and judged.candidate.identity is None
        if is_at_the_start:
            case = Case((Submit(Request(prompt=(1, 2, 3), max_tokens=1, logprobs=1)),))
        details = {"tries": _tries(cause), "at_the_start": is_at_the_start}
        reads = "answer.text answer.finish_reason answer.logprobs" * (kind != CRASH)
        return ("survives", case, details | {"reads": reads}) if case.scenario else None
    if tally is not None:
        event = tally_event(tally, failure.pieces)
        return "choices" if kind == DEPENDENT else "draws", case, {"tally": tally, "event": event}
    if kind == STEADY_ERROR and not judged.is_text:
        greedy = next(episode for episode in judged.candidate.episodes if episode.check == "greedy")
        leads = leads_of(judged.run.judgements, greedy, info)
        return leads and ("leads", leads.case, {"leads": leads, "reads": "answer.logprobs"})
    if kind == BELOW_THE_FLOOR:
        return "acceptance", case, {"floor": judged.limits.min_acceptance, "reads": "answer.drafts"}
    if kind == "wrong prompt":
        expected = dict(zip(PROBES, map(list, judged.reference.identity.probes), strict=False))
        return "tokenizer", case, {"expected": expected}
    if kind == "too small":
        return "budget", Case(()), {}
    if failure.judgement is None or failure.is_of_the_whole_run:
        return None
    tolerance = judged.run.noise.tolerance
    probe = (
        text_probe_of(failure.judgement, failure.problem, tolerance)
        if judged.is_text
        else probe_of(failure.judgement, failure.problem, tolerance, info.max_model_len)
    )
    if probe is None:
        return None
    tries = _tries(cause) if is_pinned(case.request) or not probe.after else _MOST_TRIES
    return "answer", case, {"probe": probe, "tries": tries, "texts": _texts(failure)}


def _tries(cause: Cause) -> int:
    times, tries = (cause.recurrence.times, cause.recurrence.tries) if cause.recurrence else (1, 3)
    if times == tries and all(map(is_pinned, cause.smallest.case.requests)):
        return _LEAST_TRIES
    needed = math.log(_MISSED_ONCE_IN) / -math.log1p(-max(times, 0.3) / (tries + 2))
    return min(max(math.ceil(needed), _LEAST_TRIES), _MOST_TRIES)


def _texts(failure: Failure) -> list[str]:
    if failure.is_in_text:
        return []
    said = failure.judgement.exchange.tokens if failure.judgement else ()
    parts = {"The prompt": failure.case.request.prompt[-60:], "The wrong answer": said[-30:]}
    return [
        f"{name} ends: {''.join(failure.pieces.get(token, '?') for token in tokens)!r}"
        for name, tokens in parts.items()
    ]


def _spelled(case: Case, target: Target) -> tuple[Fields, list[list[Any]]]:
    """Every parameter stands once for all requests, or in each."""
    each = [target.fields(request) for request in case.requests]
    shared = {
        name: value
        for name, value in (each[0] if each else {}).items()
        if name not in ("prompt", "input_ids", "messages")
        and all(f.get(name, f) == value for f in each)
    }

    def spelled(step: Step) -> Any:
        match step:
            case Submit(request):
                return {k: v for k, v in target.fields(request).items() if k not in shared}
            case Wait(request, tokens):
                return "wait", request, tokens
            case Abort(request):
                return "abort", request
        name = {Preempt: "preempt", Squeeze: "squeeze", ProfileRun: "profile"}.get(type(step))
        return name and (name,)

    steps = ([spelled(step) for step in scenario] for scenario in (*case.earlier, case.scenario))
    return shared, [[step for step in some if step is not None] for some in steps]


def _render(name: str, /, **values: Any) -> str:
    text = environment().get_template(f"{name}.py.jinja").render(**values)
    return re.sub(r"\n{4,}", "\n\n\n", text)


def _literal(value: Any, indent: int = 0) -> str:
    """For a place that far from the margin."""
    lines = pprint.pformat(value, width=_WIDTH - indent, compact=True, sort_dicts=False)
    return lines.replace("\n", "\n" + " " * indent)


def _comment(text: str) -> str:
    printable = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return "\n".join(f"# {line}" for line in textwrap.wrap(printable, _WIDTH - 2) or [""])
