"""The command that meets a finding again. A check's requests depend on the arguments alone."""

import shlex
import sys
from collections.abc import Mapping
from typing import Any

import msgspec

from .._checks import REGISTRY
from .._checks.greedy import GREEDY
from .._engines.emulation import launch_words
from .._model.options import as_words
from .._model.recording import AGAIN, CandidateRecording, ReferenceRecording
from .._model.side import Role, Side
from .._model.workload import Thresholds
from .._secrets import has_a_mask

PROGRAM = "spec-decode-checks"


def replay_command(
    candidate: CandidateRecording, reference: ReferenceRecording, thresholds: Thresholds, check: str
) -> str:
    of_candidate = candidate.side
    of_reference = reference.side or msgspec.structs.replace(of_candidate, speculative_config=None)
    requests = _selection(candidate, check)
    verdict = msgspec.structs.asdict(thresholds)
    verdict |= {} if check in ("acceptance", AGAIN) else {"min_acceptance": None}
    for_reference = launch_words(reference.identity.setup)
    for_candidate = launch_words(candidate.identity.setup) if candidate.identity else for_reference
    if len({side.machine for side in (of_candidate, of_reference) if not side.url}) < 2:
        exploring = candidate.workload.exploring
        words = as_words(
            _sides({"candidate": of_candidate, "reference": of_reference}) | requests | verdict
        )
        command = ["explore", *words, f"--minutes={exploring.minutes:g}"] if exploring else []
        command = [*(command or ["run", *words]), *candidate.prompt_arguments]
        return shlex.join([*(for_reference or for_candidate), PROGRAM, *command])
    # One run starts both sides on one machine.
    files = ("reference.recording", "candidate.recording")
    first = [*as_words(_sides({"candidate": of_candidate}) | requests), *candidate.prompt_arguments]
    second = [*as_words(_sides({"reference": of_reference})), "--candidate", files[1]]
    steps = (
        [*for_candidate, PROGRAM, "record", *first, "-o", files[1]],
        [*for_reference, PROGRAM, "record", *second, "-o", files[0]],
        [PROGRAM, "compare", *files, *as_words(verdict)],
    )
    return " && ".join(map(shlex.join, steps))


def _sides(sides: Mapping[Role, Side]) -> dict[str, Any]:
    """The options that describe them."""
    offline = [side for side in sides.values() if not side.url]
    first = offline[0] if offline else Side()
    shared = {
        name: value
        for name, value in first.kwargs.items()
        if all((name, value) in side.kwargs.items() for side in offline) and not has_a_mask(value)
    }
    options: dict[str, Any] = {
        "model": first.model,
        "engine": first.engine,
        "engine_kwargs": shared,
    }
    names_python = len(sides) == 1 or any(side.python != first.python for side in offline)
    for role, side in sides.items():
        usual, kwargs = Side() if side.url else first, dict(side.kwargs)
        if side.speculative_config:
            holder = options if role == "candidate" else kwargs
            holder["speculative_config"] = side.speculative_config
        own = {
            "url": side.url,
            "source": None if side.base else side.source,
            "kwargs": {name: value for name, value in kwargs.items() if name not in shared},
            "env": side.env,
            "python": side.python if names_python or side.python != sys.executable else None,
            "engine": side.engine if side.engine != usual.engine else None,
            "model": side.model if side.model != usual.model else None,
        }
        options |= {f"{role}_{name}": value for name, value in own.items()}
        options |= {"base": side.base} if side.base else {}
    return options


def _selection(candidate: CandidateRecording, name: str) -> dict[str, Any]:
    workload = candidate.workload
    if workload.exploring is not None:
        names = workload.exploring.within
    elif name in (*workload.checks, GREEDY.name):
        names = (name,)
    elif name and name != AGAIN:
        names = (GREEDY.name,) if name == "acceptance" else workload.checks[:1]
    else:
        names = workload.checks
    options = msgspec.structs.asdict(workload)
    if not (workload.exploring or any(REGISTRY[name].is_seeded for name in names)):
        del options["sampled_tokens"], options["seed"]
    if workload.quick == bool(candidate.side.source):
        del options["quick"]
    only = names if len(names) < len(REGISTRY) else None
    return options | {"only": only, "prompts": candidate.prompt_file, "timeout": candidate.timeout}
