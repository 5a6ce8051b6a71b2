"""Parse the command line, run the command, and turn what goes wrong into an exit status."""

import argparse
import importlib.metadata
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from .._errors import DeterminismWarning, ProfileError
from .._secrets import Secrets
from .._signals import interruptible
from . import ops, search, show
from .arguments import UsageError


def main(argv: Sequence[str] | None = None) -> int:
    secrets, words = Secrets(), sys.argv[1:] if argv is None else argv
    # A candidate is given to be saved, so `search` refuses one that is secret.
    candidates = {n + 1 for n, word in enumerate(words) if word == "--try"}
    candidates |= {n for n, word in enumerate(words) if word.startswith("--try=")}
    secrets.learn_command([word for n, word in enumerate(words) if n not in candidates])
    arguments = _parser(secrets).parse_args(argv, argparse.Namespace(secrets=secrets))
    try:
        with interruptible(), warnings.catch_warnings():
            warnings.simplefilter("always", DeterminismWarning)
            warnings.showwarning = lambda message, *where: _say(f"warning: {message}")
            status: int = arguments.run(arguments)
        sys.stdout.flush()
        return status
    except (ProfileError, UsageError) as error:
        _say(secrets.mask(f"error: {error}"))
        return 2
    except KeyboardInterrupt:
        _say("interrupted")
        return 130
    except BrokenPipeError:  # As under `| head`. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _say(message: str) -> None:
    print(f"determinism-kwargs: {message}", file=sys.stderr)


def _parser(secrets: Secrets) -> argparse.ArgumentParser:
    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> NoReturn:
            super().error(secrets.mask(message))

    parser = Parser(
        prog="determinism-kwargs",
        description="Give, and measure, the settings that make two vLLM runs comparable.",
    )
    version = importlib.metadata.version("determinism-kwargs")
    parser.add_argument("--version", action="version", version=f"%(prog)s {version}")
    commands = parser.add_subparsers(title="commands", required=True)
    for name, purpose, configure in (
        ("show", "print a profile", show.configure),
        ("ops", "measure which torch operations depend on their batch", ops.configure),
        ("probe", "find the settings that a model needs on real vLLM", search.configure_probe),
        ("minimize", "find the settings that a flaky test needs", search.configure_minimize),
    ):
        description = f"{purpose[0].upper()}{purpose[1:]}."
        configure(commands.add_parser(name, help=purpose, description=description))
    return parser
