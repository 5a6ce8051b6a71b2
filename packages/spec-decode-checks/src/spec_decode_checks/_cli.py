"""The `spec-decode-checks` command."""

import argparse
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from . import _recording, _run
from ._arguments import build_parser
from ._errors import UsageError
from ._files import ensure_writable
from ._judge.verdict import judge
from ._options import Effort, Limits, make_effort
from ._output.terminal import print_report, progress_display
from ._record.candidate import record_candidate
from ._record.reference import record_reference
from ._record.source import Source, offline_sources, server_source
from ._report import Report

_EXIT_CODES = {"lossless": 0, "broken": 1, "inconclusive": 3}
_NO_VERDICT = 2
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(argv)
    command = {"run": _run_both, "record": _record, "compare": _compare}[options.command]
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _ensure_outputs(options)
        return command(options)
    except UsageError as error:
        print(f"spec-decode-checks: {error}", file=sys.stderr)
        return _NO_VERDICT
    except KeyboardInterrupt:
        print("spec-decode-checks: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except Exception:
        # Python's own exit code, 1, would read as "broken".
        traceback.print_exc()
        return _NO_VERDICT
    finally:
        signal.signal(signal.SIGTERM, previous)


def _run_both(options: argparse.Namespace) -> int:
    effort, limits = _effort(options), _limits(options)
    prompts = _run.read_prompts(options.prompts)
    log = None
    if options.reference_url or options.candidate_url:
        if not (options.reference_url and options.candidate_url):
            raise UsageError("one URL is missing: give --reference-url and --candidate-url")
        reference = _server("reference", options.reference_url, options)
        candidate = _server("candidate", options.candidate_url, options)
    else:
        reference, candidate, log = _offline(options, speculates=True)
    with progress_display(log) as progress:
        report = _run.run(reference, candidate, effort, limits, prompts, log, progress)
    return _deliver(report, options)


def _record(options: argparse.Namespace) -> int:
    role = "reference" if options.candidate else "candidate"
    theirs = options.candidate and _recording.load(options.candidate, _recording.CandidateRecording)
    effort = _effort(options)
    prompts, prompt_arguments = _run.read_prompts(options.prompts)
    if theirs and (prompts or effort != make_effort() or options.speculative_config):
        raise UsageError(
            f"{options.candidate} decides what the reference is asked, and it never speculates: "
            "drop the prompts, the speculative config and the options that size the run"
        )
    log = None
    if options.url:
        source = _server(role, options.url, options)
    else:
        reference, candidate, log = _offline(options, speculates=not theirs)
        source = reference if theirs else candidate
    with progress_display(log) as progress:
        if theirs:
            _recording.save(record_reference(source, theirs, progress), options.output)
            following = f"spec-decode-checks compare {options.output} {options.candidate}"
        else:
            recording = record_candidate(source, effort, prompts, progress, prompt_arguments)
            _recording.save(recording, options.output)
            following = f"record the engine without speculation, with --candidate {options.output}"
    print(f"Recorded the {role} in {options.output}. Next: {following}")
    return 0


def _compare(options: argparse.Namespace) -> int:
    limits = _limits(options)
    reference = _recording.load(options.reference, _recording.ReferenceRecording)
    candidate = _recording.load(options.candidate, _recording.CandidateRecording)
    return _deliver(judge(reference, candidate, limits), options)


def _offline(options: argparse.Namespace, speculates: bool) -> tuple[Source, Source, Path]:
    if options.model is None:
        raise UsageError("nothing to check: give a MODEL, or the URL of each server")
    if speculates:
        if options.speculative_config is None:
            raise UsageError("--speculative-config is missing: give the candidate's, as JSON")
        _run.ensure_speculation(options.speculative_config)
    timeout, log = _run.valid_timeout(options.timeout), _run.start_log(options.log)
    config, kwargs = options.speculative_config or {}, options.engine_kwargs or {}
    return *offline_sources(options.model, config, options.engine, kwargs, log, timeout), log


def _server(role: str, url: str, options: argparse.Namespace) -> Source:
    if options.model or options.speculative_config or options.engine_kwargs:
        raise UsageError(
            "a server keeps the settings that it started with: give a URL, "
            "or a MODEL with --speculative-config and --engine-kwargs, not both"
        )
    if options.concurrency < 1:
        raise UsageError(f"--concurrency is {options.concurrency}: give 1 or more")
    key = options.api_key or os.environ.get("VLLM_API_KEY")
    return server_source(role, url, key, _run.valid_timeout(options.timeout), options.concurrency)


def _effort(options: argparse.Namespace) -> Effort:
    return make_effort(options.only, options.quick, options.sampled_tokens, options.seed)


def _limits(options: argparse.Namespace) -> Limits:
    return Limits(tolerance=options.tolerance, min_acceptance=options.min_acceptance)


def _ensure_outputs(options: argparse.Namespace) -> None:
    def paths(*names: str) -> list[Path]:
        return [path for name in names if (path := getattr(options, name, None))]

    taken = {path.resolve() for path in paths("prompts", "reference", "candidate", "log")}
    for path in paths("json", "html", "output"):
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
    finally:
        print_report(report)
    return _EXIT_CODES[report.verdict]
