"""The command line's grammar and help."""

import argparse
import importlib.metadata
import json
from pathlib import Path
from typing import Any

from ._options import CHECKS, QUICK_SAMPLED_TOKENS, SAMPLED_TOKENS
from ._run import TIMEOUT

_NAME = "spec-decode-checks"
_EXIT_CODES = (
    "Exit codes: 0 lossless, 1 broken, 2 bad usage or a reference that cannot run, 3 inconclusive."
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=_NAME,
        description="Say whether speculative decoding changed a model's output.",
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

    run = command("run", "Check a model with and without speculation, or two running servers.")
    _add_engine(
        run,
        {
            "--reference-url": "a vLLM server without speculation",
            "--candidate-url": "a vLLM server with speculation",
        },
    )
    _add_effort(run)
    _add_verdict(run)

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
    _add_engine(record, {"--url": "a vLLM server"})
    _add_effort(record)

    compare = command("compare", "Judge two recordings, without an engine.")
    compare.add_argument("reference", type=Path, metavar="REFERENCE")
    compare.add_argument("candidate", type=Path, metavar="CANDIDATE")
    _add_verdict(compare)
    return parser


def _add_engine(parser: argparse.ArgumentParser, urls: dict[str, str]) -> None:
    add = parser.add_argument_group("an engine that this command starts").add_argument
    add("model", nargs="?", metavar="MODEL", help="a name on Hugging Face, or a folder")
    add(
        "--speculative-config",
        type=_json_object,
        metavar="JSON",
        help="vLLM's speculative config, or arguments for transformers' generate",
    )
    add("--engine", default="vllm", help="vllm (default), transformers or MODULE:CLASS")
    add("--engine-kwargs", type=_json_object, metavar="JSON", help="arguments for both engines")
    add("--log", type=Path, metavar="FILE", help="append engine logs (default: a temporary file)")

    add = parser.add_argument_group("or a running server").add_argument
    for flag, summary in urls.items():
        add(flag, metavar="URL", help=summary)
    add("--api-key", metavar="KEY", help="default: $VLLM_API_KEY")
    add("--concurrency", type=int, default=32, metavar="N", help="requests at once (default: 32)")


def _add_effort(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("requests").add_argument
    add("--prompts", type=Path, metavar="FILE", help="text, JSON or JSON Lines (default: built in)")
    add("--quick", action="store_true", help="a smaller run, which can miss slight faults")
    add("--only", metavar="CHECK,...", help=f"any of: {', '.join(CHECKS)}")
    add(
        "--sampled-tokens",
        type=int,
        metavar="N",
        help=f"the sampling budget (default: {SAMPLED_TOKENS}; quick: {QUICK_SAMPLED_TOKENS})",
    )
    add("--seed", type=int, default=0, metavar="N", help="chooses the sampled requests")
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


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        raise argparse.ArgumentTypeError(
            f"{text!r} is bad JSON ({error}): put names in double quotes, and all in single ones"
        ) from None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError(f'{text!r} is no JSON object: write {{"name": value}}')
    return value
