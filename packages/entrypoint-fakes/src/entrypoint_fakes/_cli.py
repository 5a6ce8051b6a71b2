"""The `entrypoint-fakes` command."""

import argparse
import importlib.metadata
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from ._fake import Fake
from ._relay import SignalRelay
from ._scope import FakeEntryPoints

_PROGRAM = "entrypoint-fakes"
_EPILOG = """\
example:
  entrypoint-fakes run --add vllm.general_plugins:mine=my_plugin:register -- vllm serve MODEL

The exit status is the command's own, or 128 + N if signal N ended it.
It is 2 for bad usage, 126 if the command cannot be run and 127 if it is not found.
"""


def main(argv: Sequence[str] | None = None) -> int:
    parser, run_parser = _parsers()
    options = parser.parse_args(argv)
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        run_parser.error("no command to run. Put it after '--', as in: run -- python app.py")
    sys.path.append(str(Path.cwd()))  # So that a target may be a module in the working directory.
    with SignalRelay() as relay, ExitStack() as stack:
        try:
            fakes = _apply(options, stack.enter_context(FakeEntryPoints()))
        except (ValueError, OSError) as error:
            run_parser.error(str(error))
        try:
            status = relay.run(command)
        except OSError as error:
            print(f"{_PROGRAM}: cannot run {command[0]!r}: {error.strerror}", file=sys.stderr)
            return 127 if isinstance(error, FileNotFoundError) else 126
        missed = [fake for fake in fakes if options.assert_loaded and not _check_loaded(fake)]
        return status or int(bool(missed))


def _apply(options: argparse.Namespace, scope: FakeEntryPoints) -> list[Fake]:
    for text in options.hide:
        group, colon, name = text.partition(":")
        scope.hide(group, name if colon else None)
    for text in options.distribution:
        name, equals, version = text.replace("==", "=", 1).partition("=")
        if not equals:
            raise ValueError(f"--distribution {text!r} has no version. Write NAME=VERSION.")
        scope.add_distribution(name, version)
    fakes = []
    for text in options.add:
        key, equals, target = text.partition("=")
        group, colon, name = key.partition(":")
        if not (colon and equals):
            raise ValueError(f"--add {text!r} is incomplete. Write GROUP:NAME=MODULE:ATTR.")
        fakes.append(scope.add(group, name, target))
    return fakes


def _check_loaded(fake: Fake) -> bool:
    try:
        fake.assert_loaded(in_child=True)
    except AssertionError as diagnosis:
        print(diagnosis, file=sys.stderr)
        return False
    return True


def _parsers() -> tuple[argparse.ArgumentParser, argparse.ArgumentParser]:
    parser = argparse.ArgumentParser(
        prog=_PROGRAM, description="Fake and hide entry points for a whole process tree."
    )
    version = importlib.metadata.version(_PROGRAM)
    parser.add_argument("--version", action="version", version=f"{_PROGRAM} {version}")
    run = parser.add_subparsers(required=True, metavar="{run}").add_parser(
        "run",
        help="run a command with fake or hidden entry points",
        description="Run a command with fake or hidden entry points. Nothing is installed.",
        usage="%(prog)s [options] -- COMMAND [ARGUMENT ...]",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    for flag, metavar, description in [
        ("--add", "GROUP:NAME=MODULE:ATTR", "add an entry point"),
        ("--hide", "GROUP[:NAME]", "hide an installed entry point, or a whole group"),
        ("--distribution", "NAME=VERSION", "make a distribution look installed"),
    ]:
        run.add_argument(
            flag, action="append", default=[], metavar=metavar, help=f"{description} (repeatable)"
        )
    run.add_argument(
        "--assert-loaded",
        action="store_true",
        help="exit with 1 and a diagnosis if the command did not load every added entry point",
    )
    run.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser, run
