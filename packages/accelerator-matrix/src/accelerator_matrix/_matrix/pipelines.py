"""The matrix as a Buildkite pipeline or a GitHub Actions workflow."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from accelerator_matrix._lanes import Lane
from accelerator_matrix._matrix.selection import label_of

REPORTS = "reports/*.xml"


@dataclass(frozen=True)
class Job:
    name: str
    # What follows `nox`.
    arguments: str
    hardware: str = "cpu"
    is_lane: bool = False


@dataclass(frozen=True)
class Machines:
    """Where jobs run, and the shell commands with which they get to nox."""

    runners: Mapping[str, str]
    setup: Sequence[str]
    nox: str


SUMMARY = Job("summary", "-s summary")


def plan(lanes: Sequence[Lane], sessions: Sequence[str], shards: int) -> list[Job]:
    jobs = [Job(session, f"-s {session}") for session in sessions]
    for lane in lanes:
        for number in range(1, shards + 1):
            name, options = label_of(lane), " --emulate" if lane.emulated else ""
            if shards > 1:
                name += f"-{number}-of-{shards}"
                options += f" --shard {number}/{shards}"
            arguments = f"-s {lane.name} --{options}".removesuffix(" --")
            jobs.append(Job(name, arguments, "cpu" if lane.emulated else lane.accelerator, True))
    return jobs


def buildkite(jobs: Sequence[Job], machines: Machines) -> dict[str, Any]:
    def step(job: Job, *before: str) -> dict[str, Any]:
        commands = [*machines.setup, *before, f"{machines.nox} {job.arguments}"]
        default = "default" if job.hardware == "cpu" else job.hardware
        return {
            "label": job.name,
            "commands": [_hide_from_buildkite(command) for command in commands],
            "agents": {"queue": machines.runners.get(job.hardware, default)},
            **({"artifact_paths": REPORTS} if job.is_lane else {}),
        }

    wait = {"wait": None, "continue_on_failure": True}
    summary = step(SUMMARY, f"buildkite-agent artifact download '{REPORTS}' .")
    return {"steps": [*map(step, jobs), wait, summary]}


def github(jobs: Sequence[Job], machines: Machines) -> dict[str, Any]:
    def runner(hardware: str) -> str | list[str]:
        default = "ubuntu-latest" if hardware == "cpu" else ["self-hosted", hardware]
        return machines.runners.get(hardware, default)

    setup = [
        {"uses": "actions/checkout@v5", "with": {"persist-credentials": False}},
        {"uses": "actions/setup-python@v6", "with": {"python-version": "3.12"}},
        *({"run": _hide_from_github(command)} for command in machines.setup),
    ]
    nox = _hide_from_github(machines.nox)
    upload = {"name": "junit-${{ matrix.name }}", "path": REPORTS, "if-no-files-found": "ignore"}
    download = {"pattern": "junit-*", "path": "reports", "merge-multiple": True}
    entries = [
        {"name": j.name, "arguments": j.arguments, "runner": runner(j.hardware)} for j in jobs
    ]
    return {
        "name": "matrix",
        "on": {"push": {"branches": ["main"]}, "pull_request": None},
        "permissions": {"contents": "read"},
        "jobs": {
            "session": {
                "name": "${{ matrix.name }}",
                "runs-on": "${{ matrix.runner }}",
                "strategy": {"fail-fast": False, "matrix": {"include": entries}},
                "steps": [
                    *setup,
                    {"run": f"{nox} ${{{{ matrix.arguments }}}}"},
                    {"if": "always()", "uses": "actions/upload-artifact@v7", "with": upload},
                ],
            },
            "summary": {
                "needs": "session",
                "if": "always()",
                "runs-on": runner("cpu"),
                "steps": [
                    *setup,
                    {"uses": "actions/download-artifact@v8", "with": download},
                    {"run": f"{nox} {SUMMARY.arguments}"},
                ],
            },
        },
    }


def _hide_from_buildkite(command: str) -> str:
    """Buildkite expands $NAME on upload. $$ leaves it to the agent's shell."""

    def escape(match: re.Match[str]) -> str:
        # It reads backslashes in pairs, and takes one left over before a $ for its own escape.
        # Only as the default of an unset variable does that one get through.
        return match[1] + ("${ACCELERATOR_MATRIX_UNSET:-\\}" if match[2] else "") + "$$"

    return re.sub(r"((?:\\\\)*)(\\?)\$", escape, command)


def _hide_from_github(command: str) -> str:
    """GitHub evaluates ${{ }} even within quotes, and has no escape but an expression."""
    return command.replace("${{", "${{ '${{' }}")
