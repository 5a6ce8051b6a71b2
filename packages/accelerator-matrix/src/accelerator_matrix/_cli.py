"""The `accelerator-matrix` command."""

import argparse
import importlib.metadata
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from accelerator_matrix._devices import DeviceQueryError
from accelerator_matrix._lanes import ACCELERATORS, START_METHODS
from accelerator_matrix._matrix import LaneError, doctor, pipelines
from accelerator_matrix._matrix.selection import LANE_METHODS, select_lanes
from accelerator_matrix._matrix.yaml_text import to_yaml

PROGRAM = "accelerator-matrix"
WRITERS = {"buildkite": pipelines.buildkite, "github": pipelines.github}
GITHUB_MAX_JOBS = 256
GPU_LANES = {lane.name: lane for lane in select_lanes(ACCELERATORS[1:], START_METHODS)}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    arguments = _parser().parse_args(argv)
    try:
        if arguments.command == "doctor":
            for line in doctor.diagnose():
                print(line, flush=True)
        else:
            _pipeline(arguments, argv)
    except (LaneError, DeviceQueryError) as error:
        print(f"{PROGRAM}: error: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        # Python would report the closed pipe once more when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=PROGRAM, description="Lanes, process isolation and device sharing for pytest and nox."
    )
    version = importlib.metadata.version(PROGRAM)
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {version}")
    commands = parser.add_subparsers(dest="command", required=True)
    about = "show devices, their memory and its source, the vLLM builds, and which lanes can run"
    commands.add_parser("doctor", help=about, description=about)
    about = "write the lanes as a CI pipeline, one job for each lane or shard"
    add = commands.add_parser("pipeline", help=about, description=about).add_argument
    add("service", choices=WRITERS)
    for flag, choices, text in [
        ("--accelerator", ACCELERATORS, "hardware that your CI has (default: all)"),
        ("--start-method", START_METHODS, "default: fork and spawn"),
    ]:
        add(flag, choices=choices, action="append", default=[], help=f"{text}; repeatable")
    add(
        "--emulate",
        choices=[*ACCELERATORS[1:], *GPU_LANES],
        action="append",
        default=[],
        metavar="ACCELERATOR|LANE",
        help="run that accelerator's lanes with --emulate on the cpu machines, or add one such "
        "lane, as in rocm-spawn; repeatable",
    )
    add("--shards", type=_count, default=1, metavar="N", help="split each lane into N jobs")
    add(
        "--session",
        type=_session,
        action="append",
        default=[],
        metavar="NAME",
        help="another nox session to run, such as lint; repeatable",
    )
    add(
        "--runner",
        type=_runner,
        action="append",
        default=[],
        metavar="ACCELERATOR=LABEL",
        help="the Buildkite queue or GitHub runner label of some hardware; repeatable",
    )
    add(
        "--setup",
        type=_command,
        action="append",
        default=[],
        metavar="COMMAND",
        help="what each job runs first, to install nox and accelerator-matrix; repeatable",
    )
    add(
        "--nox",
        type=_command,
        default="nox",
        metavar="COMMAND",
        help="what runs nox (default: nox)",
    )
    add("--output", type=Path, metavar="FILE", help="default: standard output")
    return parser


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _command(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise argparse.ArgumentTypeError(
            f"{os.fsencode(text)!r} is not UTF-8, as YAML must be; move the command into a script"
        ) from None
    return text


def _session(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a plain session name, such as lint")
    return text


def _runner(text: str) -> tuple[str, str]:
    accelerator, _, label = text.partition("=")
    if accelerator not in ACCELERATORS or not re.fullmatch(r"\w[\w.:/-]*", label):
        raise argparse.ArgumentTypeError(f"{text!r} is not ACCELERATOR=LABEL, such as cuda=h100")
    return accelerator, label


def _pipeline(arguments: argparse.Namespace, argv: Sequence[str]) -> None:
    wanted = {*(arguments.accelerator or ACCELERATORS), *arguments.emulate}
    lanes = select_lanes(
        [name for name in ACCELERATORS if name in wanted],
        list(dict.fromkeys(arguments.start_method)) or LANE_METHODS,
    )
    lanes = [replace(lane, emulated=lane.accelerator in arguments.emulate) for lane in lanes]
    lanes += [replace(GPU_LANES[n], emulated=True) for n in arguments.emulate if n in GPU_LANES]
    lanes = list(dict.fromkeys(lanes))
    jobs = pipelines.plan(lanes, list(dict.fromkeys(arguments.session)), arguments.shards)
    if arguments.service == "github" and len(jobs) > GITHUB_MAX_JOBS:
        raise LaneError(f"{len(jobs)} jobs exceed GitHub's {GITHUB_MAX_JOBS}; lower --shards")
    # A variable that is empty gives an empty --setup, and GitHub refuses an empty step.
    setup = [command for command in arguments.setup if command.strip()]
    machines = pipelines.Machines(dict(arguments.runner), setup, arguments.nox)
    text = to_yaml(WRITERS[arguments.service](jobs, machines), [PROGRAM, *argv])
    if arguments.output is None:
        # YAML is UTF-8, whatever the terminal's encoding.
        sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()
    else:
        _write_atomically(arguments.output, text)


def _write_atomically(path: Path, text: str) -> None:
    draft = path.parent / f".{path.name}.{os.getpid()}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_text(text, encoding="utf-8")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise LaneError(
            f"cannot write {path} ({error.strerror}); choose another --output"
        ) from None
