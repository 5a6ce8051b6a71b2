"""Run the catalogue: a whole default run for each entry."""

import argparse
import functools
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from spec_decode_checks._model.workload import Thresholds
from spec_decode_checks._run import make_workload, run
from spec_decode_checks._session import Session
from testbed import published_criteria
from testbed.engine import ENGINE_ENV, tiny_engine_kwargs
from testbed.faults import planted
from testbed.faults.entries import ENTRIES, NOISE, REPAIRS
from testbed.launchers import launchers
from testbed.tiny_model import tiny_model

REPORTS = Path("reports/faults")


def sources(entry, log):
    kwargs = {"dtype": entry.dtype} | entry.kwargs
    if entry.engine == "vllm":
        kwargs = tiny_engine_kwargs(**kwargs)
    options = {"engine": entry.engine, "engine_kwargs": kwargs, "timeout": entry.timeout}
    return launchers(entry.model(), entry.speculative_config(), log, lora=entry.lora(), **options)


def _planted(plugins):
    return planted(*plugins) if plugins else nullcontext()


def _new_log(name):
    log = REPORTS / f"{name}.log"
    log.write_bytes(b"")
    return log


def _try(name, quick):
    entry = ENTRIES[name]
    workload = make_workload(quick=quick, lora=entry.lora())
    log = _new_log(name)
    reference, candidate = sources(entry, log)
    with _planted(entry.plugins):
        thresholds = Thresholds(min_acceptance=entry.min_acceptance)
        report = run(Session(reference, candidate, thresholds, log=log), workload)
    if quick and report.verdict != "broken" and not _is_expected(name, report):
        return _try(name, quick=False)
    report.write_json(REPORTS / f"{name}.json")
    report.write_html(REPORTS / f"{name}.html")
    return report, "quick" if quick else "default"


def _failed(report):
    return [row.name for row in report.checks if row.status == "failed"]


def _is_expected(name, report):
    wanted = ENTRIES[name].caught_by
    return wanted in _failed(report) if wanted else report.verdict == "lossless"


def _by_spec_decode_checks(names, pool, quick):
    """Print a row for each entry. Return which raised an alarm, and which were a surprise."""
    print("| Entry | Is | Run | Verdict | Failed checks | As expected |\n|---|---|---|---|---|---|")
    alarms, surprises = {}, []
    reports = pool.map(functools.partial(_try, quick=quick), names)
    for name, (report, size) in zip(names, reports, strict=True):
        expected = _is_expected(name, report)
        alarms[name] = report.verdict == "broken"
        surprises += [] if expected else [name]
        failed = ", ".join(_failed(report))
        _print_row(name, size, report.verdict, failed, "yes" if expected else "NO")
    return alarms, surprises


def _noise(name):
    return (NOISE,) if NOISE in ENTRIES[name].plugins else ()


def _published_answers(name, speculating):
    entry = published_criteria.with_their_settings(ENTRIES[name])
    log = _new_log(f"{name}.vllm-criteria" + ("" if speculating else "-reference"))
    reference, candidate = sources(entry, log)
    with _planted(entry.plugins if speculating else (*REPAIRS, *_noise(name))):
        return published_criteria.answers(candidate if speculating else reference)


def _by_vllms_criteria(names, pool):
    """A workload without an accepted draft is a surprise: it would be unfair to them."""
    tests = published_criteria.TESTS
    print(f"| Entry | Is | {' | '.join(tests)} | Drafts accepted |\n|{'---|' * (len(tests) + 3)}")
    kinds = {name: (ENTRIES[name].model(), ENTRIES[name].dtype, _noise(name)) for name in names}
    references = {
        kind: pool.submit(_published_answers, name, speculating=False)
        for kind, name in {kind: name for name, kind in kinds.items()}.items()
    }
    candidates = pool.map(functools.partial(_published_answers, speculating=True), names)
    alarms, surprises = {}, []
    words = {True: "fails", False: "passes", None: "not run"}
    for name, candidate in zip(names, candidates, strict=True):
        reference = references[kinds[name]].result()
        failures = published_criteria.failures(ENTRIES[name], reference, candidate)
        accepted = candidate.accepted_drafts()
        alarms[name] = any(failures)
        surprises += [] if all(accepted) else [name]
        _print_row(name, *map(words.get, failures), ", ".join(map(str, accepted)))
    return alarms, surprises


def _kind(name):
    return "fault" if ENTRIES[name].caught_by else "control"


def _print_row(name, *cells):
    print("|", " | ".join(map(str, [name, _kind(name), *cells])), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="nox -s faults --", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(ENTRIES))
    parser.add_argument("--jobs", type=int, default=2)
    how = parser.add_mutually_exclusive_group()
    how.add_argument(
        "--quick", action="store_true", help="a default run only where a quick one fails to tell"
    )
    how.add_argument(
        "--vllm-criteria", action="store_true", help="judge as vLLM's tests do, where they apply"
    )
    options = parser.parse_args()
    known = [
        name
        for name, entry in ENTRIES.items()
        if not options.vllm_criteria or published_criteria.applies_to(entry)
    ]
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"cannot run {unknown[0]!r}: choose from {', '.join(known)}")
    names = options.names or known
    os.environ.update(ENGINE_ENV)
    REPORTS.mkdir(parents=True, exist_ok=True)
    tiny_model()

    # A process for each, or their idle imports of vLLM would pile up.
    with ProcessPoolExecutor(options.jobs, max_tasks_per_child=1) as pool:
        if options.vllm_criteria:
            alarms, surprises = _by_vllms_criteria(names, pool)
        else:
            alarms, surprises = _by_spec_decode_checks(names, pool, options.quick)

    print()
    for kind, label in (("fault", "Faults caught"), ("control", "False alarms")):
        raised = [alarm for name, alarm in alarms.items() if _kind(name) == kind]
        if raised:
            print(f"{label}: {sum(raised)} of {len(raised)}")
    print(f"Reports and logs: {REPORTS}")
    return f"Not as expected: {', '.join(surprises)}" if surprises else 0


if __name__ == "__main__":
    sys.exit(main())
