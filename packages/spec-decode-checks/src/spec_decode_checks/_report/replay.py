"""The command that meets a finding again. A check's requests depend on the arguments alone."""

import json
import shlex
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from .._checks import REGISTRY
from .._checks.greedy import GREEDY
from .._engines.emulation import launch_words
from .._model.options import Limits
from .._model.recording import AGAIN, CandidateRecording, ReferenceRecording
from .._model.side import Role, Side
from .._secrets import has_a_mask

PROGRAM = "spec-decode-checks"


def replay_command(
    candidate: CandidateRecording, reference: ReferenceRecording, limits: Limits, check: str
) -> str:
    theirs = candidate.side
    ours = reference.side or msgspec.structs.replace(theirs, speculative_config=None)
    requests = ["--prompts", candidate.prompt_file] if candidate.prompt_file else []
    requests += candidate.prompt_arguments
    selection, verdict = list(_selection(candidate, check)), list(_limits(limits, check))
    for_ours = launch_words(reference.identity.setup)
    for_theirs = launch_words(candidate.identity.setup) if candidate.identity else for_ours
    if len({side.machine for side in (theirs, ours) if not side.url}) < 2:
        urls = list(_server("reference", ours))
        words = [*_sides({"candidate": theirs, "reference": ours}), *requests, *urls]
        command = "explore" if candidate.effort.exploring else "run"
        return shlex.join(
            [*(for_ours or for_theirs), PROGRAM, command, *words, *selection, *verdict]
        )
    # One run starts both sides on one machine.
    files = ("reference.recording", "candidate.recording")
    steps = (
        ["record", *_sides({"candidate": theirs}), *requests, *selection, "-o", files[1]],
        ["record", *_sides({"reference": ours}), "--candidate", files[1], "-o", files[0]],
        ["compare", *files, *verdict],
    )
    lines = zip((for_theirs, for_ours, []), steps, strict=True)
    return " && ".join(shlex.join([*before, PROGRAM, *step]) for before, step in lines)


def _sides(sides: Mapping[Role, Side]) -> Iterator[str]:
    offline = {role: side for role, side in sides.items() if not side.url}
    theirs = sides.get("candidate")
    if offline:
        one, *others = offline.values()
        yield one.model
        if theirs is not None and theirs.speculative_config:
            yield from ("--speculative-config", _compact(theirs.speculative_config))
        if one.engine != "vllm":
            yield from ("--engine", one.engine)
        shared = {
            k: v
            for k, v in one.kwargs.items()
            if all((k, v) in o.kwargs.items() for o in others) and not has_a_mask(v)
        }
        if shared:
            yield from ("--engine-kwargs", _compact(shared))
        names_python = len(sides) == 1 or any(other.python != one.python for other in others)
        for role, side in offline.items():
            yield from _own_arguments(role, side, shared, names_python)
            yield from (f"--{role}-engine", side.engine) if side.engine != one.engine else ()
            yield from (f"--{role}-model", side.model) if side.model != one.model else ()
    if theirs is not None:
        yield from _server("candidate", theirs)


def _server(role: Role, side: Side) -> Iterator[str]:
    given = {"url": side.url, "engine": side.engine != "vllm" and side.engine, "model": side.model}
    for name, value in given.items():
        if side.url and value:
            yield from (f"--{role}-{name}", str(value))


def _own_arguments(
    role: Role, side: Side, shared: Mapping[str, Any], names_python: bool
) -> Iterator[str]:
    own = {name: value for name, value in side.kwargs.items() if name not in shared}
    if role == "reference" and side.speculative_config:
        own["speculative_config"] = side.speculative_config
    if own:
        yield from (f"--{role}-kwargs", _compact(own))
    for name, value in side.env.items():
        yield from (f"--{role}-env", f"{name}={value}")
    if side.python and (names_python or side.python != sys.executable):
        yield from (f"--{role}-python", side.python)


def _selection(candidate: CandidateRecording, name: str) -> Iterator[str]:
    effort = candidate.effort
    if effort.exploring is not None:
        yield from ("--minutes", f"{effort.exploring.minutes:g}")
        names = effort.exploring.within
    elif name in (*effort.checks, GREEDY.name):
        names = (name,)
    elif name and name != AGAIN:
        names = (GREEDY.name,) if name == "acceptance" else effort.checks[:1]
    else:
        names = effort.checks
    if len(names) < len(REGISTRY):
        yield from ("--only", ",".join(names))
    if effort.quick:
        yield "--quick"
    if effort.max_length is not None:
        yield from ("--max-length", str(effort.max_length))
    if effort.lora is not None:
        yield from ("--lora", effort.lora)
    if effort.exploring or any(REGISTRY[name].is_seeded for name in names):
        yield from ("--sampled-tokens", str(effort.sampled_tokens), "--seed", str(effort.seed))


def _limits(limits: Limits, check: str) -> Iterator[str]:
    if check in ("acceptance", AGAIN) and limits.min_acceptance is not None:
        yield from ("--min-acceptance", str(limits.min_acceptance))
    if limits.tolerance is not None:
        yield from ("--tolerance", str(limits.tolerance))


def _compact(settings: Mapping[str, Any]) -> str:
    return json.dumps(dict(settings), separators=(",", ":"))
