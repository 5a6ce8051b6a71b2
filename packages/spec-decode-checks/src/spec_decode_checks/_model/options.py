"""Every option of a run. Its row gives `check()`'s keyword, the flag and the words of a replay."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, cast, get_type_hints

from .workload import QUICK_SAMPLED_TOKENS, SAMPLED_TOKENS, TIMEOUT

PathLike = str | os.PathLike[str]
Settings = Mapping[str, Any]
Variables = Mapping[str, str] | Iterable[str]
Names = Iterable[str]
Group = Literal[
    "engine", "source", "side", "server", "requests", "verdict", "findings", "shrinking"
]


class Option(NamedTuple):
    group: Group
    metavar: str  # it also says how the flag's value is read; empty: a switch
    help: str
    default: Any = None


_SOURCE = Option("source", "DIR", "it holds the vllm package (default: the installed one)")
_KWARGS = Option("side", "JSON", "on top of --engine-kwargs")
_ENV = Option("side", "NAME=VALUE", "a variable; repeatable")
_PYTHON = Option("side", "PATH", "another version, a fork or a port")
_ENGINE = Option("side", "NAME", "in place of --engine; for a URL, {servers} (default: detected)")
_MODEL = Option("side", "NAME", "in place of MODEL, or one of a server's")
_SAMPLED = f"the sampling budget (default: {SAMPLED_TOKENS}; quick: {QUICK_SAMPLED_TOKENS})"


class Keywords(TypedDict, total=False):
    engine: Annotated[
        str | type, Option("engine", "NAME", "{engines}, a registered name or MODULE:CLASS", "vllm")
    ]
    engine_kwargs: Annotated[Settings | None, Option("engine", "JSON", "for both engines")]
    log: Annotated[PathLike | None, Option("engine", "FILE", "append the engines' logs to it")]

    base: Annotated[
        str | None, Option("source", "REV", "the work tree against its merge base with REV")
    ]
    candidate_source: Annotated[PathLike | None, _SOURCE]
    reference_source: Annotated[PathLike | None, _SOURCE]

    candidate_kwargs: Annotated[Settings | None, _KWARGS]
    candidate_env: Annotated[Variables | None, _ENV]
    candidate_python: Annotated[PathLike | None, _PYTHON]
    candidate_engine: Annotated[str | type | None, _ENGINE]
    candidate_model: Annotated[PathLike | None, _MODEL]
    reference_kwargs: Annotated[Settings | None, _KWARGS]
    reference_env: Annotated[Variables | None, _ENV]
    reference_python: Annotated[PathLike | None, _PYTHON]
    reference_engine: Annotated[str | type | None, _ENGINE]
    reference_model: Annotated[PathLike | None, _MODEL]
    candidate_url: Annotated[str | None, Option("side", "URL", "the server under test")]
    reference_url: Annotated[str | None, Option("side", "URL", "a server to compare with")]

    api_key: Annotated[str | None, Option("server", "KEY", "default: $VLLM_API_KEY")]
    concurrency: Annotated[int, Option("server", "N", "requests at once", 32)]
    timeout: Annotated[float, Option("server", "SECONDS", "a longer batch has hung", TIMEOUT)]

    prompts: Annotated[
        PathLike | Iterable[Any] | None, Option("requests", "FILE", "text, JSON, CSV or TSV")
    ]
    prompt_column: Annotated[str | None, Option("requests", "NAME", "the column or field to read")]
    only: Annotated[Names | None, Option("requests", "CHECK,...", "any of: {checks}")]
    skip: Annotated[Names | None, Option("requests", "CHECK,...", "leave these out")]
    quick: Annotated[
        bool | None,
        Option("requests", "", "a smaller run; it can miss slight faults (default for sources)"),
    ]
    max_length: Annotated[int | None, Option("requests", "N", "of prompt and output together")]
    lora: Annotated[PathLike | None, Option("requests", "ADAPTER", "a folder, or a server's name")]
    sampled_tokens: Annotated[int | None, Option("requests", "N", _SAMPLED)]
    seed: Annotated[int, Option("requests", "N", "chooses sampled requests and prompts", 0)]

    min_acceptance: Annotated[float | None, Option("verdict", "SHARE", "the least greedy rate")]
    tolerance: Annotated[
        float | None, Option("verdict", "GAP", "for a logprob (default: measured)")
    ]

    reproducers: Annotated[PathLike | None, Option("findings", "DIR", "for scripts and issues")]
    known: Annotated[PathLike | None, Option("findings", "FILE", "TOML: findings that may pass")]
    update_known: Annotated[bool, Option("findings", "", "write that file; reasons stay", False)]
    shrink_minutes: Annotated[float, Option("shrinking", "MINUTES", "0: do not shrink", 10.0)]


class Options(Keywords, total=False):
    """With the two that `check()` also takes by position."""

    model: Annotated[PathLike | None, Option("engine", "MODEL", "a hub name, or a folder")]
    speculative_config: Annotated[
        Settings | None, Option("engine", "JSON", "vLLM's, or arguments of transformers' generate")
    ]


_HINTS = get_type_hints(Options, include_extras=True)
OPTIONS: dict[str, Option] = {
    name: _HINTS[name].__metadata__[0] for name in ("model", "speculative_config", *_HINTS)
}


def with_defaults(**given: Any) -> Options:
    if unknown := sorted(given.keys() - OPTIONS.keys()):
        raise TypeError(f"there is no option {unknown[0]!r}: choose from {', '.join(OPTIONS)}")
    return cast(Options, {name: given.get(name, row.default) for name, row in OPTIONS.items()})


def has_sources(options: Mapping[str, Any]) -> bool:
    return any(options[name] is not None for name, row in OPTIONS.items() if row.group == "source")


def flag_of(name: str) -> str:
    return name if name == "model" else f"--{name.replace('_', '-')}"


def as_words(given: Mapping[str, Any]) -> Iterator[str]:
    """The arguments of a command with these options. Other names are passed over."""
    for name, row in OPTIONS.items():
        value, flag = given.get(name), flag_of(name)
        if value in (row.default, None, "", {}):
            continue
        if name == "model":
            yield value
        elif not row.metavar:
            yield flag if value else flag_of(f"no_{name}")
        elif row.metavar == "NAME=VALUE":
            yield from (word for pair in value.items() for word in (flag, "=".join(pair)))
        elif row.metavar == "JSON":
            yield from (flag, json.dumps(value, separators=(",", ":")))
        else:
            yield from (flag, ",".join(value) if isinstance(value, tuple) else str(value))
