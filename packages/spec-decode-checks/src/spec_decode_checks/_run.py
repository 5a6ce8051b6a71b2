"""`check()`, and the options of a run."""

import os
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ._checks import REGISTRY
from ._engines.interface import Engine
from ._engines.launch import Launcher, are_one_server, in_text
from ._model.errors import EngineCrash, Unavailable, UsageError
from ._model.options import (
    LEAST_LENGTH,
    MAX_SAMPLED_TOKENS,
    QUICK_SAMPLED_TOKENS,
    SAMPLED_TOKENS,
    SHRINK_MINUTES,
    TIMEOUT,
    Effort,
    Limits,
)
from ._model.prompts import Prompts
from ._model.side import Identity
from ._report.report import Report
from ._runner.identity import ensure_same_model, identify
from ._runner.progress import Progress
from ._session import CutShort, FollowUp, Interrupted, Session, cut_short
from ._sides import CONCURRENCY, Own, PathLike, Sides, Variables
from ._storage.prompts.files import load_prompts, validate_prompts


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
    candidate_engine: str | type[Engine] | None = None,
    reference_engine: str | type[Engine] | None = None,
    candidate_model: PathLike | None = None,
    reference_model: PathLike | None = None,
    candidate_url: str | None = None,
    reference_url: str | None = None,
    api_key: str | None = None,
    concurrency: int = CONCURRENCY,
    prompts: PathLike | Iterable[Any] | None = None,
    prompt_column: str | None = None,
    quick: bool = False,
    only: Iterable[str] | None = None,
    skip: Iterable[str] | None = None,
    sampled_tokens: int | None = None,
    seed: int = 0,
    max_length: int | None = None,
    lora: PathLike | None = None,
    tolerance: float | None = None,
    min_acceptance: float | None = None,
    timeout: float = TIMEOUT,
    log: PathLike | None = None,
    shrink_minutes: float = SHRINK_MINUTES,
    reproducers: PathLike | None = None,
    known: PathLike | None = None,
    update_known: bool = False,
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
        candidate=Own(
            candidate_url,
            candidate_kwargs,
            candidate_env,
            candidate_python,
            candidate_engine,
            candidate_model,
        ),
        reference=Own(
            reference_url,
            reference_kwargs,
            reference_env,
            reference_python,
            reference_engine,
            reference_model,
        ),
        api_key=api_key,
        concurrency=concurrency,
        timeout=timeout,
        log=log,
        lora=lora,
        max_length=max_length,
    )
    try:
        effort = make_effort(only, quick, sampled_tokens, seed, max_length, lora, skip)
        limits = Limits(tolerance=tolerance, min_acceptance=min_acceptance)
        loaded = read_prompts(prompts, prompt_column, seed)
        launchers = sides.both()
        files = (None if path is None else Path(path) for path in (known, reproducers))
        follow_up = FollowUp.of(shrink_minutes, update_known, *files)
        logged = log_of(sides, *launchers)
        return run(*launchers, effort, limits, loaded, follow_up=follow_up, log=logged)
    except Interrupted:
        # Python ends with the signal's own status only on the class itself.
        raise KeyboardInterrupt from None
    except UsageError as error:
        message = sides.secrets.mask(str(error))
        if isinstance(error, CutShort) and error.report.findings:
            message += f"\n\nFound until then:\n{error.report}"
    finally:
        sides.hosts.close()
    # Outside the handler, so that no traceback leads to the unmasked one.
    raise UsageError(message)


def run(
    reference: Launcher,
    candidate: Launcher,
    effort: Effort,
    limits: Limits = Limits(),  # noqa: B008 - frozen
    prompts: Prompts = Prompts(),  # noqa: B008 - frozen
    *,
    follow_up: FollowUp = FollowUp(),  # noqa: B008 - frozen
    log: Path | None = None,
    progress: Progress = lambda step, share: None,
) -> Report:
    reference, candidate = comparable(reference, candidate, limits)
    session = Session(reference, candidate, limits, prompts, follow_up, log)
    try:
        judged = session.compare(effort, progress)
        session.shrink(judged, progress)
    except (KeyboardInterrupt, Unavailable) as cause:
        if (found := session.so_far()) is None:
            raise
        raise cut_short(cause, session.hand_over(*found, is_whole=False)) from None
    return session.hand_over(session.report(judged), judged)


def comparable(
    reference: Launcher, candidate: Launcher, limits: Limits
) -> tuple[Launcher, Launcher]:
    """Servers are up already, so a mistake need not wait until the candidate's turn is over."""
    if limits.min_acceptance is not None and not (
        candidate.side.url or candidate.side.speculative_config
    ):
        raise UsageError("--min-acceptance needs a candidate that speculates: drop it")
    servers = [_identified(launcher) for launcher in (reference, candidate) if launcher.side.url]
    if len(servers) == 2 and _are_one(reference, candidate):
        raise UsageError(
            f"{reference.side.url} and {candidate.side.url} lead to one model on one server, which "
            "would agree with itself: start a second server, or use `record`"
        )
    if any(server.capabilities.is_text_only for server in servers):
        reference, candidate = in_text(reference), in_text(candidate)
        if not all(server.capabilities.is_text_only for server in servers):
            servers = [_identified(reference), _identified(candidate)]
    if len(servers) == 2:
        ensure_same_model(servers[0], servers[1], has_server=True)
    return reference, candidate


def log_of(sides: Sides, *launchers: Launcher) -> Path | None:
    return None if all(launcher.side.url for launcher in launchers) else sides.log_path


def read_prompts(
    prompts: PathLike | Iterable[Any] | None, column: str | None, seed: int
) -> Prompts:
    if prompts is None:
        if column is not None:
            raise UsageError(f"--prompt-column {column!r} has no file to read: add --prompts FILE")
        return Prompts()
    if isinstance(prompts, str | os.PathLike):
        return load_prompts(Path(prompts), column, seed)
    return validate_prompts(prompts, column, seed)


def make_effort(
    only: Iterable[str] | None = None,
    quick: bool = False,
    sampled_tokens: int | None = None,
    seed: int = 0,
    max_length: int | None = None,
    lora: PathLike | None = None,
    skip: Iterable[str] | None = None,
) -> Effort:
    wanted = set(REGISTRY) if only is None else _check_names(only)
    if not wanted:
        raise UsageError(f"an empty list is no check: choose from {', '.join(REGISTRY)}")
    if not (wanted := wanted - _check_names(skip or ())):
        raise UsageError("--skip leaves no check to run: skip fewer")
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


def _check_names(given: Iterable[str]) -> set[str]:
    names = {name.strip() for name in given.split(",")} if isinstance(given, str) else set(given)
    if unknown := ", ".join(map(repr, sorted(names - set(REGISTRY)))):
        raise UsageError(f"{unknown} is no check: choose from {', '.join(REGISTRY)}")
    return names


def _are_one(reference: Launcher, candidate: Launcher) -> bool:
    with suppress(EngineCrash):  # the run will meet it again
        return are_one_server(reference, candidate)
    return False


def _identified(launcher: Launcher) -> Identity:
    try:
        with closing(launcher.open()) as server:
            return identify(server, launcher.secrets)
    except EngineCrash as crash:
        raise UsageError(f"{crash.summary}. Start the server, or mend its URL") from None
