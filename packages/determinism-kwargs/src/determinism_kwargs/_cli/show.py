"""The `show` command."""

import json
import shlex
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from .._api import profile
from .._machine import emulated_device
from .._platforms import LEVELS
from .._profile import Profile
from .._result_file import FORMAT_VERSION
from .terminal import print_table


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--platform", help="cpu, cuda, rocm, xpu or a plugin's (default: detect)")
    parser.add_argument("--level", choices=LEVELS, default="minimal", help="default: minimal")
    parser.add_argument("--file", type=Path, help="a result of probe or minimize, for a level")
    parser.add_argument(
        "--format",
        choices=_FORMATS,
        default="table",
        help="flags are for `vllm serve`, and env prints shell exports (default: table)",
    )
    parser.set_defaults(run=_run)


def _run(arguments: Namespace) -> int:
    _FORMATS[arguments.format](profile(arguments.platform, arguments.level, file=arguments.file))
    return 0


def _table(shown: Profile) -> None:
    emulated = emulated_device(shown.platform)
    title = f"Platform {shown.platform}{f' ({emulated})' if emulated else ''}, level {shown.level}:"
    if not shown.settings:
        print(title, "no settings.")
        return
    print(title, end="\n\n")
    rows = [(f"{s}{' (environment)' * s.env}", s.reason, s.cost) for s in shown.settings]
    print_table(("Setting", "Reason", "Cost"), rows, lines=True)
    print("Sources:")  # Outside the table, where a narrow terminal cannot break the links.
    for setting in shown.settings:
        print(f"  {setting.name}: {setting.source}")


def _json(shown: Profile) -> None:
    forms = {"kwargs": shown.kwargs, "cli_args": shown.cli_args, "env": shown.env}
    print(json.dumps({"format_version": FORMAT_VERSION, **forms, **asdict(shown)}, indent=2))


def _flags(shown: Profile) -> None:
    print(shlex.join(shown.cli_args))


def _env(shown: Profile) -> None:
    for name, value in shown.env.items():
        print(f"export {name}={shlex.quote(value)}")


_FORMATS = {"table": _table, "json": _json, "flags": _flags, "env": _env}
