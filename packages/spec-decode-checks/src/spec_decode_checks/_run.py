"""A whole run: the candidate, then the reference, then the verdict."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ._checks import REGISTRY
from ._engines.interface import Engine
from ._engines.launch import Launcher
from ._model.errors import EngineCrash, UsageError
from ._model.options import (
    LEAST_LENGTH,
    MAX_SAMPLED_TOKENS,
    QUICK_SAMPLED_TOKENS,
    SAMPLED_TOKENS,
    TIMEOUT,
    Effort,
    Limits,
)
from ._model.requests import Prompt
from ._report.report import Report
from ._report.verdict import judge
from ._runner.candidate import record_candidate
from ._runner.identity import ensure_same_model, identify
from ._runner.progress import Progress
from ._runner.reference import record_reference
from ._sides import CONCURRENCY, Own, PathLike, Sides, Variables
from ._storage.prompts import load_prompts, validate_prompts


class Prompts(NamedTuple):
    texts: Sequence[Prompt] | None = None  # None: the built-in ones
    file: str | None = None


def check(
    model: PathLike | None = None,
    speculative_config: Mapping[str, Any] | None = None,
    *,
    engine: str | type[Engine] = "vllm",
    engine_kwargs: Mapping[str, Any] | None = None,
    candidate_kwargs: Mapping[str, Any] | None = None,
    reference_kwargs: Mapping[str, Any] | None = None,
    candidate_env: Variables | None = None,
    reference_env: Variables | None = None,
    candidate_python: PathLike | None = None,
    reference_python: PathLike | None = None,
    candidate_url: str | None = None,
    reference_url: str | None = None,
    api_key: str | None = None,
    concurrency: int = CONCURRENCY,
    prompts: PathLike | Iterable[Any] | None = None,
    quick: bool = False,
    only: Iterable[str] | None = None,
    sampled_tokens: int | None = None,
    seed: int = 0,
    max_length: int | None = None,
    lora: PathLike | None = None,
    tolerance: float | None = None,
    min_acceptance: float | None = None,
    timeout: float = TIMEOUT,
    log: PathLike | None = None,
) -> Report:
    """Run `model` in two configurations, one engine at a time, and compare the two.

    The keywords are the options of `spec-decode-checks run`. `prompts` is a file, or a list of
    what such a file holds. Bad input, or a reference that cannot run, raises `UsageError`.
    """
    sides = Sides(
        model=model,
        speculative_config=speculative_config,
        engine=engine,
        engine_kwargs=engine_kwargs,
        candidate=Own(candidate_url, candidate_kwargs, candidate_env, candidate_python),
        reference=Own(reference_url, reference_kwargs, reference_env, reference_python),
        api_key=api_key,
        concurrency=concurrency,
        timeout=timeout,
        log=log,
        lora=lora,
    )
    try:
        effort = make_effort(only, quick, sampled_tokens, seed, max_length, lora)
        limits = Limits(tolerance=tolerance, min_acceptance=min_acceptance)
        loaded = read_prompts(prompts)
        launchers = sides.both()
        return run(*launchers, effort, limits, loaded, log=log_of(sides, *launchers))
    except UsageError as error:
        message = sides.secrets.mask(str(error))
    # Outside the handler, so that no traceback leads to the unmasked one.
    raise UsageError(message)


def run(
    reference: Launcher,
    candidate: Launcher,
    effort: Effort,
    limits: Limits = Limits(),  # noqa: B008 - frozen
    prompts: Prompts = Prompts(),  # noqa: B008 - frozen
    *,
    log: Path | None = None,
    progress: Progress = lambda step, share: None,
) -> Report:
    if limits.min_acceptance is not None and not (
        candidate.side.url or candidate.side.speculative_config
    ):
        raise UsageError("--min-acceptance needs a candidate that speculates: drop it")
    if reference.side.url:
        _try_the_servers(reference, candidate)
    theirs = record_candidate(
        candidate, effort, prompts.texts, lambda s, share: progress(s, share / 2), prompts.file
    )
    ours = record_reference(reference, theirs, lambda step, share: progress(step, (1 + share) / 2))
    report = judge(ours, theirs, limits)
    notes = list(report.notes)
    if prompts.texts is not None and prompts.file is None and report.findings:
        notes.append("To replay, save your prompts as JSON and add --prompts FILE.")
    if log is not None:
        notes.append(f"Engine logs: {log}")
    return msgspec.structs.replace(report, notes=notes)


def log_of(sides: Sides, *launchers: Launcher) -> Path | None:
    return None if all(launcher.side.url for launcher in launchers) else sides.log_path


def read_prompts(prompts: PathLike | Iterable[Any] | None) -> Prompts:
    if prompts is None:
        return Prompts()
    if isinstance(prompts, str | os.PathLike):
        return Prompts(load_prompts(Path(prompts)), os.fspath(prompts))
    return Prompts(validate_prompts(prompts))


def make_effort(
    only: Iterable[str] | None = None,
    quick: bool = False,
    sampled_tokens: int | None = None,
    seed: int = 0,
    max_length: int | None = None,
    lora: PathLike | None = None,
) -> Effort:
    if isinstance(only, str):
        only = [name.strip() for name in only.split(",")]
    wanted = set(REGISTRY if only is None else only)
    if not wanted or not wanted <= set(REGISTRY):
        unknown = ", ".join(map(repr, sorted(wanted - set(REGISTRY)))) or "an empty list"
        raise UsageError(f"{unknown} is no check: choose from {', '.join(REGISTRY)}")
    if sampled_tokens is None:
        sampled_tokens = QUICK_SAMPLED_TOKENS if quick else SAMPLED_TOKENS
    if not 1 <= sampled_tokens <= MAX_SAMPLED_TOKENS:
        raise UsageError(
            f"cannot sample {sampled_tokens} tokens: give a number from 1 to {MAX_SAMPLED_TOKENS}"
        )
    if max_length is not None and max_length < LEAST_LENGTH:
        raise UsageError(f"--max-length is {max_length}: the checks need {LEAST_LENGTH} or more")
    checks = tuple(name for name in REGISTRY if name in wanted)
    return Effort(
        checks=checks,
        quick=quick,
        sampled_tokens=sampled_tokens,
        seed=seed,
        max_length=max_length,
        lora=None if lora is None else os.fspath(lora),
    )


def _try_the_servers(reference: Launcher, candidate: Launcher) -> None:
    """They are up already, so a mistake need not wait until the candidate's turn is over."""
    identities = []
    for launcher in (reference, candidate) if candidate.side.url else (reference,):
        try:
            with closing(launcher.open()) as server:
                identities.append(identify(server, launcher.secrets))
        except EngineCrash as crash:
            raise UsageError(f"{crash.summary}. Start the server, or mend its URL") from None
    ensure_same_model(identities[0], identities[-1], has_server=True)
