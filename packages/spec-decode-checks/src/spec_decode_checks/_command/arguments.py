"""The command line's grammar and help."""

import argparse
import importlib.metadata
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from .._checks import REGISTRY
from .._engines.registry import BUILT_IN, SERVER_KINDS
from .._model.options import QUICK_SAMPLED_TOKENS, SAMPLED_TOKENS, SHRINK_MINUTES, TIMEOUT
from .._secrets import is_secret_name
from .._sides import CONCURRENCY

_NAME = "spec-decode-checks"
_ANY_SERVER = "vLLM, llama.cpp, SGLang or any OpenAI-compatible server"
_EXIT_CODES = (
    "Exit codes: 0 lossless or only known findings, 1 broken, 2 bad usage or a reference that "
    "cannot run, 3 inconclusive."
)


def build_parser(mask: Callable[[str], str] = str) -> argparse.ArgumentParser:
    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> NoReturn:
            super().error(mask(message))

    parser = Parser(
        prog=_NAME,
        description="Say whether speculation, or another change, altered a model's output.",
        epilog=_EXIT_CODES,
        allow_abbrev=False,
    )
    version = f"{_NAME} {importlib.metadata.version(_NAME)}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=summary, description=summary, epilog=_EXIT_CODES, allow_abbrev=False
        )

    run = command("run", "Check a model in two configurations, or two running servers.")
    explore = command("explore", "Search for bugs with generated scenarios, on the same two sides.")
    explore.add_argument("--minutes", type=float, required=True, metavar="N", help="how long")
    urls = {
        "--reference-url": "a server to compare with",
        "--candidate-url": "the server under test",
    }
    for both_sides in (run, explore):
        _add_engine(both_sides, urls)
        _add_effort(both_sides)
        _add_verdict(both_sides)
        _add_findings(both_sides)(
            "--shrink-minutes",
            type=float,
            default=SHRINK_MINUTES,
            metavar="N",
            help=f"for making findings small; 0: none (default: {SHRINK_MINUTES:g})",
        )

    record = command(
        "record", "Save one engine's answers: first the candidate's, then the reference's."
    )
    record.add_argument("-o", "--output", type=Path, required=True, metavar="FILE")
    record.add_argument(
        "--candidate",
        type=Path,
        metavar="FILE",
        help="the candidate's recording; with it, this engine is the reference",
    )
    _add_engine(record, {"--url": _ANY_SERVER})
    _add_effort(record)

    compare = command("compare", "Judge two recordings, without an engine.")
    compare.add_argument("reference", type=Path, metavar="REFERENCE")
    compare.add_argument("candidate", type=Path, metavar="CANDIDATE")
    _add_verdict(compare)
    _add_findings(compare)

    summary = "See whether an engine's adapter keeps to what the checks rely on."
    conformance = commands.add_parser(
        "conformance",
        help=summary,
        description=summary,
        epilog="Exit codes: 0 it does, 1 it does not, 2 bad usage or an engine that cannot start.",
        allow_abbrev=False,
    )
    _add_started_engine(conformance)
    _add_server(conformance, {"--url": _ANY_SERVER})
    conformance.add_argument("--timeout", type=float, default=TIMEOUT, metavar="SECONDS")
    return parser


def _add_engine(parser: argparse.ArgumentParser, urls: dict[str, str]) -> None:
    _add_started_engine(parser)
    add = parser.add_argument_group("for one side alone").add_argument
    kinds = f"in place of --engine; for a URL, one of {', '.join(SERVER_KINDS)} (default: detected)"
    for role in ("candidate", "reference"):
        add(f"--{role}-kwargs", type=_json_object, metavar="JSON", help="on top of --engine-kwargs")
        add(f"--{role}-env", action="append", metavar="NAME=VALUE", help="a variable; repeatable")
        add(f"--{role}-python", metavar="PATH", help="another version, a fork or a port")
        add(f"--{role}-engine", metavar="NAME", help=kinds)
        add(f"--{role}-model", metavar="NAME", help="in place of MODEL, or one of a server's")
    _add_server(parser, urls)


def _add_started_engine(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("an engine that this command starts").add_argument
    add("model", nargs="?", metavar="MODEL", help="a name on Hugging Face, or a folder")
    add(
        "--speculative-config",
        type=_json_object,
        metavar="JSON",
        help="vLLM's speculative config, or arguments for transformers' generate",
    )
    add(
        "--engine",
        default="vllm",
        help=f"{', '.join(BUILT_IN)}, a registered name or MODULE:CLASS (default: vllm)",
    )
    add("--engine-kwargs", type=_json_object, metavar="JSON", help="arguments for both engines")
    add("--log", type=Path, metavar="FILE", help="append engine logs (default: a temporary file)")


def _add_server(parser: argparse.ArgumentParser, urls: dict[str, str]) -> None:
    add = parser.add_argument_group("or a running server").add_argument
    for flag, summary in urls.items():
        add(flag, metavar="URL", help=summary)
    add("--api-key", metavar="KEY", help="default: $VLLM_API_KEY")
    add(
        "--concurrency",
        type=int,
        default=CONCURRENCY,
        metavar="N",
        help=f"requests at once (default: {CONCURRENCY})",
    )


def _add_effort(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("requests").add_argument
    add("--prompts", type=Path, metavar="FILE", help="text, JSON, CSV or TSV (default: built in)")
    add("--prompt-column", metavar="NAME", help="the column or field of that file to read")
    add("--quick", action="store_true", help="a smaller run, which can miss slight faults")
    add("--only", metavar="CHECK,...", help=f"any of: {', '.join(REGISTRY)}")
    add("--skip", metavar="CHECK,...", help="leave these out")
    add(
        "--sampled-tokens",
        type=int,
        metavar="N",
        help=f"the sampling budget (default: {SAMPLED_TOKENS}; quick: {QUICK_SAMPLED_TOKENS})",
    )
    add("--seed", type=int, default=0, metavar="N", help="chooses sampled requests and prompts")
    add("--max-length", type=int, metavar="N", help="of prompt and output (default: the context)")
    add("--lora", metavar="ADAPTER", help="its folder, or the name that a server has for it")
    add(
        "--timeout",
        type=float,
        default=TIMEOUT,
        metavar="SECONDS",
        help=f"a batch that takes longer has hung (default: {TIMEOUT:g})",
    )


def _add_verdict(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("verdict").add_argument
    add("--tolerance", type=float, metavar="GAP", help="for one logprob (default: measured)")
    add("--min-acceptance", type=float, metavar="SHARE", help="fail below this greedy rate")
    add("--json", type=Path, metavar="FILE", help="write the report as JSON")
    add("--html", type=Path, metavar="FILE", help="write the report as one web page")
    add("--junit", type=Path, metavar="FILE", help="write the report as JUnit XML")


def _add_findings(parser: argparse.ArgumentParser) -> Callable[..., object]:
    add = parser.add_argument_group("findings").add_argument
    add("--reproducers", type=Path, metavar="DIR", help="write a script and an issue for each")
    add("--known", type=Path, metavar="FILE", help="TOML; exit with 0 if it lists every finding")
    add("--update-known", action="store_true", help="write that file, and keep its reasons")
    return add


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
