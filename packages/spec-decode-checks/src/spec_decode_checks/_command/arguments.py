"""The command line's grammar and help."""

import argparse
import importlib.metadata
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn

from .._checks import REGISTRY
from .._engines.registry import BUILT_IN, SERVER_KINDS
from .._model.options import OPTIONS, Group, Option, flag_of
from .._secrets import is_secret_name

_NAME = "spec-decode-checks"
_EXIT_CODES = (
    "Exit codes: 0 lossless or only known findings, 1 broken, 2 bad usage or a reference that "
    "cannot run, 3 inconclusive."
)
_TITLES: dict[Group, str] = {
    "engine": "an engine that this command starts",
    "source": "two versions of vLLM's source",
    "side": "for one side alone",
    "server": "running the requests",
}
_CHOICES: dict[str, Iterable[str]] = {
    "checks": REGISTRY,
    "engines": BUILT_IN,
    "servers": SERVER_KINDS,
}


def build_parser(mask: Callable[[str], str] = str) -> argparse.ArgumentParser:
    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> NoReturn:
            super().error(mask(message))

    summary = "Say whether speculation, or another change, altered a model's output."
    parser = Parser(prog=_NAME, description=summary, epilog=_EXIT_CODES, allow_abbrev=False)
    version = f"{_NAME} {importlib.metadata.version(_NAME)}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, *groups: Group) -> argparse.ArgumentParser:
        own = commands.add_parser(
            name, help=summary, description=summary, epilog=_EXIT_CODES, allow_abbrev=False
        )
        for group in groups:
            add = own.add_argument_group(_TITLES.get(group, group)).add_argument
            for option in (option for option, row in OPTIONS.items() if row.group == group):
                add(flag_of(option), **_settings(OPTIONS[option]))
            for form in ("JSON", "HTML", "JUnit", "Markdown") if group == "verdict" else ():
                add(f"--{form.lower()}", type=Path, metavar="FILE", help=f"the report as {form}")
        return own

    asking: tuple[Group, ...] = ("engine", "side", "server", "requests")
    everything: tuple[Group, ...] = ("source", *asking, "verdict", "findings", "shrinking")
    command("run", "Check a model in two configurations, or two running servers.", *everything)
    explore = command("explore", "Search for bugs with generated scenarios.", *everything)
    explore.add_argument(
        "--minutes", type=float, required=True, metavar="N", help="how long to search"
    )

    record = command("record", "Save the candidate's answers, or then the reference's.", *asking)
    record.add_argument("-o", "--output", type=Path, required=True, metavar="FILE")
    record.epilog = "Exit codes: 0 recorded, 2 bad usage or an engine that cannot run."
    summary = "the candidate's recording; with it, this engine is the reference"
    record.add_argument("--candidate", type=Path, metavar="FILE", help=summary)

    compare = command("compare", "Judge two recordings, without an engine.", "verdict", "findings")
    compare.add_argument("reference", type=Path, metavar="REFERENCE")
    compare.add_argument("candidate", type=Path, metavar="CANDIDATE")

    summary = "See whether an engine's adapter keeps to what the checks rely on."
    conformance = command("conformance", summary, "engine", "server")
    conformance.epilog = "Exit codes: 0 it does, 1 it does not, 2 bad usage or it cannot start."
    for one_side in (record, conformance):
        one_side.add_argument("--url", help="a running server, in place of MODEL")
    return parser


def _settings(row: Option) -> dict[str, Any]:
    text = row.help.format(**{name: ", ".join(names) for name, names in _CHOICES.items()})
    if not row.metavar:
        action = argparse.BooleanOptionalAction if row.default is None else "store_true"
        return {"action": action, "help": text}
    reading: dict[str, dict[str, Any]] = {
        **{word: {"type": float} for word in ("SECONDS", "MINUTES", "SHARE", "GAP")},
        **{word: {"type": Path} for word in ("FILE", "DIR")},
        "N": {"type": int},
        "JSON": {"type": _json_object},
        "NAME=VALUE": {"action": "append"},
        "MODEL": {"nargs": "?"},
    }
    text += "" if row.default is None else f" (default: {row.default})"
    shown = {"metavar": row.metavar, "help": text, "default": row.default}
    return shown | reading.get(row.metavar, {})


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        raise argparse.ArgumentTypeError(
            f"{_shown(text)} is bad JSON ({error}): put names in double quotes, and all in "
            "single ones"
        ) from None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError(
            f'{_shown(text)} is no JSON object: write {{"name": value}}'
        )
    return value


def _shown(text: str) -> str:
    """In text that does not parse, nothing says where a secret ends."""
    names = re.finditer(r"[\w-]+", text)
    end = next((name.end() for name in names if is_secret_name(name[0])), None)
    return repr(text) if end is None else f"{text[:end]!r}..."
