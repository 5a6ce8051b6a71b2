"""`check()`, and the options of a run."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, Unpack, cast

from ._checks import REGISTRY
from ._engines.launch import Launcher
from ._model.errors import Unavailable, UsageError
from ._model.options import Keywords, Options, PathLike, Settings, has_sources, with_defaults
from ._model.prompts import Prompts
from ._model.workload import (
    LEAST_LENGTH,
    MAX_SAMPLED_TOKENS,
    QUICK_SAMPLED_TOKENS,
    SAMPLED_TOKENS,
    Progress,
    Thresholds,
    Workload,
)
from ._precision import with_a_finer_look
from ._report.report import Report
from ._session import CutShort, Interrupted, Session, TriageOptions, cut_short
from ._sides import Sides
from ._storage.prompts.files import load_prompts, validate_prompts


def check(
    model: PathLike | None = None,
    speculative_config: Settings | None = None,
    **keywords: Unpack[Keywords],
) -> Report:
    """Run `model` in two configurations, one engine at a time, and compare the two.

    The keywords are the options of `spec-decode-checks run`. `prompts` is a file, or a list of
    what such a file holds. Bad input, or a reference that cannot run, raises `UsageError`.
    """
    sides = Sides(model=model, speculative_config=speculative_config, **keywords)
    try:
        return run(*prepare(sides))
    except Interrupted:
        # Python ends with the signal's own status only on the class itself.
        raise KeyboardInterrupt from None
    except UsageError as error:
        message = sides.secrets.mask(str(error))
        if isinstance(error, CutShort) and error.report.findings:
            message += f"\n\nFound until then:\n{error.report}"
    finally:
        sides.close()
    # Outside the handler, so that no traceback leads to the unmasked one.
    raise UsageError(message)


def prepare(sides: Sides) -> tuple[Session, Workload]:
    """All bad input shows here, before any engine starts."""
    options = sides.options
    workload = make_workload(**options)
    thresholds = Thresholds.of(options)
    prompts = read_prompts(options)
    launchers, triage_options = sides.both(), TriageOptions.of(options)
    log = log_of(sides, *launchers)
    return Session(*launchers, thresholds, prompts, triage_options, log, sides.branch), workload


def run(
    session: Session, workload: Workload, progress: Progress = lambda step, share: None
) -> Report:
    once = partial(_run_once, workload)
    return with_a_finer_look(once(session, progress), session, once, progress)


def _run_once(workload: Workload, session: Session, progress: Progress) -> Report:
    try:
        judged = session.compare(workload, progress)
        session.shrink(judged, progress)
    except (KeyboardInterrupt, Unavailable) as cause:
        if (found := session.so_far()) is None:
            raise
        raise cut_short(cause, session.hand_over(*found, is_whole=False)) from None
    return session.hand_over(session.report(judged), judged)


def log_of(sides: Sides, *launchers: Launcher) -> Path | None:
    return None if all(launcher.side.url for launcher in launchers) else sides.log_path


def read_prompts(options: Options) -> Prompts:
    prompts, column, seed = options["prompts"], options["prompt_column"], options["seed"]
    if prompts is None:
        if column is not None:
            raise UsageError(f"--prompt-column {column!r} has no file to read: add --prompts FILE")
        return Prompts()
    if isinstance(prompts, str | os.PathLike):
        return load_prompts(Path(prompts), column, seed)
    return validate_prompts(prompts, column, seed)


def make_workload(**given: Any) -> Workload:
    options = with_defaults(**given)
    only, max_length, lora = options["only"], options["max_length"], options["lora"]
    wanted = set(REGISTRY) if only is None else _check_names(only)
    if not wanted:
        raise UsageError(f"an empty list is no check: choose from {', '.join(REGISTRY)}")
    if not (wanted := wanted - _check_names(options["skip"] or ())):
        raise UsageError("--skip leaves no check to run: skip fewer")
    quick = has_sources(options) if options["quick"] is None else options["quick"]
    if (sampled_tokens := options["sampled_tokens"]) is None:
        sampled_tokens = QUICK_SAMPLED_TOKENS if quick else SAMPLED_TOKENS
    if not 1 <= sampled_tokens <= MAX_SAMPLED_TOKENS:
        raise UsageError(
            f"cannot sample {sampled_tokens} tokens: give a number from 1 to {MAX_SAMPLED_TOKENS}"
        )
    if max_length is not None and max_length < LEAST_LENGTH:
        raise UsageError(f"--max-length is {max_length}: the checks need {LEAST_LENGTH} or more")
    own = {name: value for name, value in options.items() if name in Workload.__struct_fields__}
    own |= {"quick": quick, "sampled_tokens": sampled_tokens, "lora": lora and os.fspath(lora)}
    return Workload(
        checks=tuple(name for name in REGISTRY if name in wanted), **cast(Settings, own)
    )


def _check_names(given: Iterable[str]) -> set[str]:
    names = {name.strip() for name in given.split(",")} if isinstance(given, str) else set(given)
    if unknown := ", ".join(map(repr, sorted(names - set(REGISTRY)))):
        raise UsageError(f"{unknown} is no check: choose from {', '.join(REGISTRY)}")
    return names
