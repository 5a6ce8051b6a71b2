"""Run a command, and turn its outcome into an exit code."""

import argparse
import shlex
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from .._conformance import conformance
from .._engines.launch import in_text
from .._explore import explore
from .._findings.causes import with_estimates
from .._findings.comparison import Comparison
from .._model.errors import UsageError
from .._model.options import OPTIONS, with_defaults
from .._model.recording import CandidateRecording, ReferenceRecording
from .._model.report import exit_code
from .._model.side import Role
from .._model.workload import Thresholds
from .._reference import record_reference
from .._report.report import Report
from .._report.verdict import report_of
from .._run import log_of, make_workload, prepare, read_prompts, run
from .._runner.candidate import record_candidate
from .._secrets import Secrets
from .._session import CutShort, Interrupted, TriageOptions
from .._sides import Sides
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
            sides = Sides(**_given(options))
            secrets = sides.secrets
            commands = {"record": _record, "conformance": _conformance}
            with closing(sides):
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
    session, workload = prepare(sides)
    with progress_display(session.log) as progress:
        if options.command == "explore":
            report = explore(session, workload, options.minutes, progress)
        else:
            report = run(session, workload, progress)
    return _deliver(report, options)


def _record(options: argparse.Namespace, sides: Sides) -> int:
    role: Role = "reference" if options.candidate else "candidate"
    candidate = options.candidate and recordings.load(options.candidate, CandidateRecording)
    workload, prompts = make_workload(**sides.options), read_prompts(sides.options)
    if candidate and (prompts.given or workload != make_workload() or options.speculative_config):
        raise UsageError(
            f"{options.candidate} decides what the reference is asked: drop the prompts, the "
            "options that size the run, and --speculative-config, which is the candidate's"
        )
    if candidate:
        sides.options |= {
            "lora": candidate.workload.lora,
            "max_length": candidate.workload.max_length,
        }
    launcher = sides.one(role)
    if candidate and candidate.identity and candidate.identity.capabilities.is_text_only:
        launcher = in_text(launcher)
    with progress_display(log_of(sides, launcher)) as progress:
        if candidate:
            recordings.save(record_reference(launcher, candidate, progress), options.output)
            files = shlex.join(map(str, (options.output, options.candidate)))
            following = f"spec-decode-checks compare {files}"
        else:
            recording = record_candidate(launcher, workload, prompts, progress)
            recordings.save(recording, options.output)
            following = f"record the reference, with --candidate {shlex.quote(str(options.output))}"
    say(f"Recorded the {role} in {options.output}. Next: {following}", sys.stdout)
    return 0


def _conformance(options: argparse.Namespace, sides: Sides) -> int:
    launcher = sides.one("candidate" if options.speculative_config else "reference")
    has_failed = False
    for row in conformance(launcher):
        has_failed |= row.status == "failed"
        say(f"{row.name:<17}{row.status:<13}{sides.secrets.mask(row.detail)}".rstrip(), sys.stdout)
    return int(has_failed)


def _compare(options: argparse.Namespace) -> int:
    given = with_defaults(**_given(options), shrink_minutes=0)
    thresholds, triage_options = Thresholds.of(given), TriageOptions.of(given)
    reference = recordings.load(options.reference, ReferenceRecording)
    candidate = recordings.load(options.candidate, CandidateRecording)
    try:
        judged = Comparison(reference, candidate, thresholds, recorded_apart=True)
        causes = with_estimates([], judged.failures) + with_estimates([], judged.shared_failures)
        report = report_of(judged, causes)
    except (LookupError, TypeError, ValueError) as error:
        if isinstance(error, UsageError) or (reference.verified and candidate.verified):
            raise
        files = f"{options.reference} or {options.candidate}"
        raise UsageError(f"{files} is damaged ({error!r}): record both again") from None
    return _deliver(triage_options.apply(report, causes, judged), options)


def _given(options: argparse.Namespace) -> dict[str, Any]:
    given = {name: value for name, value in vars(options).items() if name in OPTIONS}
    if url := getattr(options, "url", None):
        given |= {name: given.get(name) or url for name in ("candidate_url", "reference_url")}
        if options.command == "conformance":
            given["reference_model"] = given.pop("model")
    return given


def _ensure_outputs(options: argparse.Namespace) -> None:
    def paths(*names: str) -> list[Path]:
        return [path for name in names if (path := getattr(options, name, None))]

    taken = {path.resolve() for path in paths("prompts", "reference", "candidate", "log", "known")}
    for path in paths("json", "html", "junit", "markdown", "output"):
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
        if options.markdown:
            report.write_markdown(options.markdown)
    finally:
        print_report(report)
    return exit_code(report)
