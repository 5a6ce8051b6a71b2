"""A whole run: the candidate, then the reference, then the verdict."""

import math
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from ._engine import Engine, Prompt
from ._errors import EngineCrash, UsageError
from ._judge.verdict import judge
from ._options import Effort, Limits, make_effort
from ._prompts import load_prompts, validate_prompts
from ._record.candidate import record_candidate
from ._record.identity import ensure_same_model, identify
from ._record.reference import record_reference
from ._record.source import Progress, Source, offline_sources
from ._report import Report

TIMEOUT = 600.0

Prompts = str | os.PathLike[str] | Iterable[Any] | None


def check(
    model: str | os.PathLike[str],
    speculative_config: Mapping[str, Any],
    *,
    engine: str | type[Engine] = "vllm",
    engine_kwargs: Mapping[str, Any] | None = None,
    prompts: Prompts = None,
    quick: bool = False,
    only: Iterable[str] | None = None,
    sampled_tokens: int | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    min_acceptance: float | None = None,
    timeout: float = TIMEOUT,
    log: str | os.PathLike[str] | None = None,
) -> Report:
    """Run `model` with and without speculation, one engine at a time, and compare the two.

    The keywords are the options of `spec-decode-checks run`. `prompts` is a file, or a list of
    what such a file holds. Bad input, or a reference that cannot run, raises `UsageError`.
    """
    effort = make_effort(only, quick, sampled_tokens, seed)
    limits = Limits(tolerance=tolerance, min_acceptance=min_acceptance)
    ensure_speculation(speculative_config)
    loaded = read_prompts(prompts)
    log_path = start_log(log)
    sources = offline_sources(
        model, speculative_config, engine, engine_kwargs or {}, log_path, valid_timeout(timeout)
    )
    return run(*sources, effort, limits, loaded, log_path, lambda step, share: None)


def run(
    reference: Source,
    candidate: Source,
    effort: Effort,
    limits: Limits,
    prompts: tuple[Sequence[Prompt] | None, Sequence[str]],
    log: Path | None,
    progress: Progress,
) -> Report:
    if reference.is_server:
        _compare_servers(reference, candidate)
    theirs = record_candidate(
        candidate, effort, prompts[0], lambda step, share: progress(step, share / 2), prompts[1]
    )
    ours = record_reference(reference, theirs, lambda step, share: progress(step, (1 + share) / 2))
    report = judge(ours, theirs, limits)
    notes = list(report.notes)
    if prompts[0] is not None and not prompts[1] and report.findings:
        notes.append("To replay, save your prompts as JSON and add --prompts FILE.")
    if log is not None:
        notes.append(f"Engine logs: {log}")
    return msgspec.structs.replace(report, notes=notes)


def read_prompts(prompts: Prompts) -> tuple[Sequence[Prompt] | None, Sequence[str]]:
    """Return the prompts, and the arguments that name them in a replay."""
    if prompts is None:
        return None, ()
    if isinstance(prompts, str | os.PathLike):
        return load_prompts(Path(prompts)), ("--prompts", os.fspath(prompts))
    return validate_prompts(prompts), ()


def ensure_speculation(config: object) -> None:
    if not isinstance(config, Mapping) or not config:
        raise UsageError(
            f"the speculative config is {config!r}: give one such as "
            '{"method": "ngram", "num_speculative_tokens": 3}'
        )


def valid_timeout(seconds: float) -> float:
    if not 0 < seconds < math.inf:
        raise UsageError(f"the time-out is {seconds}: give a number of seconds above 0")
    return seconds


def start_log(path: str | os.PathLike[str] | None) -> Path:
    if path is None:
        descriptor, path = tempfile.mkstemp(prefix="spec-decode-checks-", suffix=".log")
        os.close(descriptor)
    try:
        Path(path).open("ab").close()
    except OSError as error:
        raise UsageError(f"cannot write the log {path}: {error.strerror}") from None
    return Path(path)


def _compare_servers(reference: Source, candidate: Source) -> None:
    """Both are up already, so a mismatch need not wait until the candidate's turn is over."""
    try:
        with closing(reference.open()) as ours, closing(candidate.open()) as theirs:
            ensure_same_model(identify(ours, is_server=True), identify(theirs, is_server=True))
    except EngineCrash as crash:
        raise UsageError(f"{crash.summary}. Start the server, or mend its URL") from None
