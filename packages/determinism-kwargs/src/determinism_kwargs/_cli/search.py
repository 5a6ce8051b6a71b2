"""The `probe` and `minimize` commands."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from .._measure.candidates import candidates_for
from .._measure.command import run_command
from .._measure.engines import Engines
from .._measure.investigation import Investigation
from .._measure.minimize import Minimize
from .._measure.probe import Probe
from .._platforms import LEVELS, resolve_platform, unemulated_platform
from .._profile import Setting
from .._secrets import Secrets
from . import reports
from .arguments import UsageError, at_least, candidate, json_object, output_file, require
from .checkpoint import Checkpoint
from .terminal import progress

_EXIT_STATUS = {"found": 0, "nothing-needed": 0, "nothing-suffices": 1, "failed": 3}
# The keys of a report that may quote the command line, or what an engine or the command said.
_USERS_WORDS = ("command", "model", "engine_kwargs", "settings", "trials", "error")


def configure_probe(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model's name or folder")
    add(
        "--engine-kwargs",
        type=json_object,
        default={},
        metavar="JSON",
        help="LLM arguments for every boot",
    )
    add(
        "--tolerance",
        type=at_least(0, float),
        default=1e-4,
        help="the largest logprob gap that counts as none; 0 demands equal bits (default: 1e-4)",
    )
    add("--quick", action="store_true", help="spend no boots on the cost of needless settings")
    add("--no-fork", action="store_true", help="import vLLM anew for each boot")
    _configure_search(parser, unit="boot")
    parser.set_defaults(run=_probe)


def configure_minimize(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND [ARGUMENT ...]"
    parser.add_argument("command", nargs="+", metavar="COMMAND", help="exits 0 when it passes")
    parser.add_argument(
        "--runs",
        type=at_least(1, int),
        default=20,
        help="how many passes in a row make settings sufficient (default: 20)",
    )
    _configure_search(parser, unit="run")
    parser.set_defaults(run=_minimize)


def _configure_search(parser: ArgumentParser, *, unit: str) -> None:
    add = parser.add_argument
    add("--json", type=output_file, metavar="FILE", help="write the result, for file= to load")
    add("--platform", help="whose settings to try (default: detect)")
    add("--level", choices=LEVELS, default="strict", help="which of them (default: strict)")
    add(
        "--try",
        dest="extra",
        type=candidate,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a further candidate; a name in capitals is an environment variable",
    )
    add("--skip", action="append", default=[], metavar="NAME", help="a candidate to leave out")
    add(
        "--timeout",
        type=at_least(0.001, float),
        default=1800,
        metavar="SECONDS",
        help=f"after this long a {unit} has failed (default: 1800)",
    )
    parser.epilog = (
        "Exit status: 0 settings found or none needed, 1 nothing suffices, 2 bad usage, "
        "3 the search could not go on, 130 interrupted."
    )


def _probe(arguments: Namespace) -> int:
    if "model" in arguments.engine_kwargs:
        raise UsageError("--engine-kwargs holds 'model'. Give the model once, as MODEL.")
    platform = unemulated_platform(arguments.platform)
    candidates = _candidates(platform, arguments)
    arguments.secrets.learn(arguments.engine_kwargs)
    require("vllm", "probe")
    with Engines(fork=not arguments.no_fork, timeout=arguments.timeout) as engines:
        probe = Probe(
            arguments.model,
            arguments.engine_kwargs,
            platform=platform,
            candidates=candidates,
            boot=engines.boot,
            tolerance=arguments.tolerance,
            price_needless=not arguments.quick,
        )
        return _investigate(probe, arguments, reports.print_probe)


def _minimize(arguments: Namespace) -> int:
    platform = resolve_platform(arguments.platform)
    minimize = Minimize(
        arguments.command,
        platform=platform,
        candidates=_candidates(platform, arguments),
        execute=partial(run_command, arguments.command, timeout=arguments.timeout),
        runs=arguments.runs,
    )
    status = _investigate(minimize, arguments, reports.print_minimize)
    if minimize.status == "nothing-suffices" and minimize.last_failure:
        output = arguments.secrets.mask(minimize.last_failure)
        print(f"The last failure ended with:\n{output}", file=sys.stderr)
    return status


def _candidates(platform: str, arguments: Namespace) -> Sequence[Setting]:
    for setting in arguments.extra:
        if arguments.secrets.public({setting.name: setting.value}) != {setting.name: setting.value}:
            raise UsageError(
                f"--try {setting.name} looks like a secret, and the result would hold it. Set it "
                "in the environment, or in --engine-kwargs."
            )
    return candidates_for(platform, arguments.level, arguments.extra, arguments.skip)


def _masked(document: Any, secrets: Secrets) -> Any:
    if isinstance(document, dict):
        return {key: _masked(value, secrets) for key, value in document.items()}
    if isinstance(document, list):
        return [_masked(value, secrets) for value in document]
    return secrets.mask(document) if isinstance(document, str) else document


def _investigate(
    investigation: Investigation, arguments: Namespace, show: Callable[[Mapping[str, Any]], None]
) -> int:
    checkpoint, secrets = Checkpoint(arguments.json), arguments.secrets

    def masked_report() -> dict[str, Any]:
        report = investigation.report()
        return report | {k: _masked(report[k], secrets) for k in _USERS_WORDS if k in report}

    try:
        with progress() as announce:

            def on_progress(message: str) -> None:
                checkpoint.save(masked_report())
                announce(message)

            investigation.on_progress = on_progress
            investigation.run()
    finally:
        report = masked_report()
        saved = checkpoint.finish(report)
        show(report)
    if investigation.error:
        sys.stdout.flush()
        print(secrets.mask(investigation.error), file=sys.stderr)
    return _EXIT_STATUS[investigation.status if saved else "failed"]
