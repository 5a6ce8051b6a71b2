"""Run a command, and turn its outcome into an exit code."""

import argparse
import dataclasses
import functools
import shlex
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from .._conformance import conformance
from .._engines.launch import in_text
from .._explore import explore
from .._model.errors import UsageError
from .._model.options import Effort, Limits
from .._model.prompts import Prompts
from .._model.recording import CandidateRecording, ReferenceRecording
from .._model.report import exit_code
from .._model.side import Role
from .._report.causes import with_estimates
from .._report.report import Report
from .._report.verdict import Judged
from .._run import log_of, make_effort, read_prompts, run
from .._runner.candidate import record_candidate
from .._runner.reference import record_reference
from .._secrets import Secrets
from .._session import CutShort, FollowUp, Interrupted
from .._sides import Own, Sides
from .._signals import interruptible
from .._storage import recordings
from .._storage.files import ensure_writable
from .arguments import build_parser
from .console import print_report, progress_display, say

_NO_VERDICT = 2
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    secrets = Secrets()
    secrets.learn_command(words)
    options = build_parser(secrets.mask).parse_args(words)
    try:
        with interruptible(), _saving_what_was_found(options):
            _ensure_outputs(options)
            if options.command == "compare":
                return _compare(options)
            sides = _sides(options)
            secrets = sides.secrets
            commands = {"record": _record, "conformance": _conformance}
            with closing(sides.hosts):
                return commands.get(options.command, _run_both)(options, sides)
    except UsageError as error:
        say(f"spec-decode-checks: {secrets.mask(str(error))}", sys.stderr)
        return _NO_VERDICT
    except KeyboardInterrupt:
        say("spec-decode-checks: interrupted", sys.stderr)
        return _INTERRUPTED
    except Exception:
        # Python's own exit code, 1, would read as "broken".
        say(secrets.mask(traceback.format_exc()), sys.stderr, end="")
        return _NO_VERDICT


@contextmanager
def _saving_what_was_found(options: argparse.Namespace) -> Iterator[None]:
    try:
        yield
    except (Interrupted, CutShort) as ending:
        _deliver(ending.report, options)
        raise


def _run_both(options: argparse.Namespace, sides: Sides) -> int:
    effort, limits, prompts = _effort(options), _limits(options), _prompts(options)
    launchers = sides.both()
    follow_up, log = _follow_up(options, options.shrink_minutes), log_of(sides, *launchers)
    command: Callable[..., Report] = functools.partial(run, *launchers, effort)
    if options.command == "explore":
        command = functools.partial(explore, *launchers, effort, options.minutes)
    with progress_display(log) as progress:
        report = command(limits, prompts, follow_up=follow_up, log=log, progress=progress)
    return _deliver(report, options)


def _record(options: argparse.Namespace, sides: Sides) -> int:
    role: Role = "reference" if options.candidate else "candidate"
    theirs = options.candidate and recordings.load(options.candidate, CandidateRecording)
    effort, prompts = _effort(options), _prompts(options)
    if theirs and (prompts.given or effort != make_effort() or options.speculative_config):
        raise UsageError(
            f"{options.candidate} decides what the reference is asked: drop the prompts, the "
            "options that size the run, and --speculative-config, which is the candidate's"
        )
    if theirs:
        sides = dataclasses.replace(
            sides, lora=theirs.effort.lora, max_length=theirs.effort.max_length
        )
    launcher = sides.one(role)
    if theirs and theirs.identity and theirs.identity.capabilities.is_text_only:
        launcher = in_text(launcher)
    with progress_display(log_of(sides, launcher)) as progress:
        if theirs:
            recordings.save(record_reference(launcher, theirs, progress), options.output)
            files = shlex.join(map(str, (options.output, options.candidate)))
            following = f"spec-decode-checks compare {files}"
        else:
            recording = record_candidate(launcher, effort, prompts, progress)
            recordings.save(recording, options.output)
            following = f"record the reference, with --candidate {shlex.quote(str(options.output))}"
    say(f"Recorded the {role} in {options.output}. Next: {following}", sys.stdout)
    return 0


def _conformance(options: argparse.Namespace, sides: Sides) -> int:
    if options.url:
        server = Own(options.url, model=options.model)
        sides = dataclasses.replace(sides, model=None, reference=server)
    launcher = sides.one("candidate" if options.speculative_config else "reference")
    has_failed = False
    for row in conformance(launcher):
        has_failed |= row.status == "failed"
        say(f"{row.name:<17}{row.status:<13}{sides.secrets.mask(row.detail)}".rstrip(), sys.stdout)
    return int(has_failed)


def _compare(options: argparse.Namespace) -> int:
    limits, follow_up = _limits(options), _follow_up(options, minutes=0)
    reference = recordings.load(options.reference, ReferenceRecording)
    candidate = recordings.load(options.candidate, CandidateRecording)
    try:
        judged = Judged(reference, candidate, limits, recorded_apart=True)
        causes = with_estimates([], judged.failures)
        report = judged.report(causes)
    except (LookupError, TypeError, ValueError) as error:
        if isinstance(error, UsageError) or (reference.verified and candidate.verified):
            raise
        files = f"{options.reference} or {options.candidate}"
        raise UsageError(f"{files} is damaged ({error!r}): record both again") from None
    return _deliver(follow_up.apply(report, causes, judged), options)


def _sides(options: argparse.Namespace) -> Sides:
    def own(role: Role) -> Own:
        names = (field.name for field in dataclasses.fields(Own))
        given = Own(*(getattr(options, f"{role}_{name}", None) for name in names))
        return dataclasses.replace(given, url=given.url or getattr(options, "url", None))

    return Sides(
        model=options.model,
        speculative_config=options.speculative_config,
        engine=options.engine,
        engine_kwargs=options.engine_kwargs,
        candidate=own("candidate"),
        reference=own("reference"),
        api_key=options.api_key,
        concurrency=options.concurrency,
        timeout=options.timeout,
        log=options.log,
        lora=getattr(options, "lora", None),
        max_length=getattr(options, "max_length", None),
    )


def _effort(options: argparse.Namespace) -> Effort:
    return make_effort(
        options.only,
        options.quick,
        options.sampled_tokens,
        options.seed,
        options.max_length,
        options.lora,
        options.skip,
    )


def _prompts(options: argparse.Namespace) -> Prompts:
    return read_prompts(options.prompts, options.prompt_column, options.seed)


def _follow_up(options: argparse.Namespace, minutes: float) -> FollowUp:
    return FollowUp.of(minutes, options.update_known, options.known, options.reproducers)


def _limits(options: argparse.Namespace) -> Limits:
    return Limits(tolerance=options.tolerance, min_acceptance=options.min_acceptance)


def _ensure_outputs(options: argparse.Namespace) -> None:
    def paths(*names: str) -> list[Path]:
        return [path for name in names if (path := getattr(options, name, None))]

    taken = {path.resolve() for path in paths("prompts", "reference", "candidate", "log", "known")}
    for path in paths("json", "html", "junit", "output"):
        ensure_writable(path)
        if path.resolve() in taken:
            raise UsageError(f"{path} is named twice and would be overwritten: choose another name")
        taken.add(path.resolve())


def _deliver(report: Report, options: argparse.Namespace) -> int:
    try:
        if options.json:
            report.write_json(options.json)
        if options.html:
            report.write_html(options.html)
        if options.junit:
            report.write_junit(options.junit)
    finally:
        print_report(report)
    return exit_code(report)
