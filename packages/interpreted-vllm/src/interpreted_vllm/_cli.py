"""The `interpreted-vllm` command."""

import argparse
import itertools
import os
import shutil
import signal
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import metadata
from pathlib import Path

from ._errors import UnsupportedError
from ._gpus import GPUS, MASKS
from ._settings import DEFAULT_GIB, DEFAULT_GPU, VARIABLE, Settings, gibibytes, gpu_count
from ._tiny.errors import TwinError
from ._tiny.folder import DRAFTERS, twin_folder
from ._versions import require_installed

_NAME = "interpreted-vllm"
_BAD_USAGE, _CANNOT_EXECUTE, _NOT_FOUND = 2, 126, 127


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog=_NAME, description="Run official vLLM as it runs on a GPU, without one."
    )
    parser.add_argument("--version", action="version", version=metadata.version(_NAME))
    actions = parser.add_subparsers(required=True, dest="action")
    tiny = actions.add_parser("tiny", help="make a small twin of a model, and print its folder")
    tiny.add_argument(
        "model",
        nargs="?",
        default="llama",
        metavar="MODEL",
        help="a model type of transformers, a hub name, a folder or a config.json (default: llama)",
    )
    tiny.add_argument("-o", "--output", type=Path, metavar="DIR", help="(default: a cache)")
    tiny.add_argument(
        "--drafter",
        action="append",
        default=[],
        choices=DRAFTERS,
        help="add a drafter, in a folder of its name within the twin's; repeat it for more",
    )
    tiny.add_argument("--lora", action="store_true", help="add an adapter, in the folder lora")
    run = actions.add_parser(
        "run",
        usage=f"{_NAME} run [--gpu NAME] [--gpus N] [--memory GIB] [--compile] [--any-version] "
        "-- COMMAND...",
        help="run a command, and all that it starts, on an emulated GPU",
    )
    run.add_argument(
        "--gpu",
        choices=GPUS,
        metavar="NAME",
        help=f"one of {', '.join(GPUS)} (default: {DEFAULT_GPU})",
    )
    run.add_argument("--gpus", metavar="N", help="how many of them there are (default: 1)")
    run.add_argument("--memory", metavar="GIB", help=f"the GPU's memory (default: {DEFAULT_GIB:g})")
    run.add_argument(
        "--compile",
        action="store_true",
        help="also compile each kernel for the real chip, and hold it to its shared memory",
    )
    run.add_argument(
        "--any-version", action="store_true", help="try an untested release of vLLM or Triton"
    )
    run.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND")
    options = parser.parse_args(arguments)
    if options.action == "tiny":
        return _tiny(options.model, options.output, options.drafter + ["lora"] * options.lora)
    command = options.command[options.command[:1] == ["--"] :]
    if not command:
        run.error(f"give a command, as in: {_NAME} run -- pytest")
    try:
        # Under another `run`, what is not given stays as it is there.
        outer = Settings.parse(os.environ.get(VARIABLE, ""))
        settings = Settings(
            options.gpu or outer.gpu_name,
            outer.gib if options.memory is None else gibibytes(options.memory),
            cpu_tensors=outer.cpu_tensors and not options.gpu,
            any_version=options.any_version or outer.any_version,
            compile=options.compile or outer.compile,
            gpu_count=outer.gpu_count if options.gpus is None else gpu_count(options.gpus),
        ).checked()
    except ValueError as error:
        run.error(str(error))
    return _run(command, settings)


def _tiny(model: str, output: Path | None, extras: list[str]) -> int:
    try:
        with redirect_stdout(sys.stderr):  # a shell may be taking the folder from there
            folder = twin_folder(model, output, extras)
    except (TwinError, OSError) as error:
        return _fail(_BAD_USAGE, f"{_NAME}: {error}")
    print(folder)
    return 0


def _run(command: list[str], settings: Settings) -> int:
    os.environ[VARIABLE] = str(settings)
    # They were meant for this machine's own GPUs.
    for mask in itertools.chain(*itertools.chain(*MASKS.values())):
        os.environ.pop(mask, None)
    # As if this environment were activated, so that `python` and `vllm` are its own.
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    try:
        engine = require_installed(any_version=settings.any_version)
    except UnsupportedError as error:
        return _fail(_BAD_USAGE, str(error))
    if elsewhere := _environment_without_us(command[0]):
        return _fail(
            _BAD_USAGE,
            f"{_NAME}: {command[0]!r} belongs to the environment {elsewhere}, where it would not "
            f"see the GPU: install {_NAME} there",
        )
    count = settings.gpu_count if settings.gpu_count > 1 else "an"
    print(
        f"{_NAME}: {engine}, on {count} emulated {settings.gpu.name}", file=sys.stderr, flush=True
    )
    # Python ignores these, and the command would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    try:
        # The command takes this process over, with its signals and its exit status.
        os.execvp(command[0], command)
    except OSError as error:
        status = _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_EXECUTE
        remedy = "give a program on PATH, as in `python script.py`"
        return _fail(status, f"{_NAME}: cannot run {command[0]!r} ({error.strerror}): {remedy}")


def _environment_without_us(program: str) -> Path | None:
    """The virtual environment of `program`, if that has a vLLM but not this package."""
    if (found := shutil.which(program)) is None:
        return None
    scripts = Path(found).absolute().parent
    is_own = scripts == Path(sysconfig.get_path("scripts"))
    lacks_us = (scripts / "vllm").exists() and not (scripts / _NAME).exists()
    return scripts.parent if lacks_us and not is_own else None


def _fail(status: int, message: str) -> int:
    print(message, file=sys.stderr)
    return status
