"""Run the catalogue: a whole default run for each entry, beside the published criteria."""

import argparse
import dataclasses
import functools
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from spec_decode_checks._checks import REGISTRY
from spec_decode_checks._model.errors import EngineCrash
from spec_decode_checks._model.options import Limits
from spec_decode_checks._run import make_effort, run
from testbed import published_criteria
from testbed.engine import ENGINE_ENV, tiny_engine_kwargs
from testbed.faults import RUNNER, planted
from testbed.faults.entries import ENTRIES
from testbed.launchers import launchers
from testbed.tiny_model import tiny_model

REPORTS = Path("reports/faults", RUNNER)


def sources(entry, log):
    kwargs = {"dtype": entry.dtype} | entry.kwargs
    if entry.engine == "vllm":
        kwargs = tiny_engine_kwargs(**kwargs)
    options = {"engine": entry.engine, "engine_kwargs": kwargs, "timeout": entry.timeout}
    return launchers(entry.model(), entry.speculative_config(), log, lora=entry.lora(), **options)


def _asking_published_criteria(source, answers):
    """Use the first boot for the published criteria too. A crash adds None to `answers`."""

    def open_engine():
        engine = source.open()
        if not answers:
            try:
                answers.append(published_criteria.answers(engine))
            except EngineCrash:
                answers.append(None)
                engine.close()
                return source.open()
        return engine

    return dataclasses.replace(source, open=open_engine)


def _try(name, aimed):
    entry = ENTRIES[name]
    own = "long-prompts" if entry.caught_by == "acceptance" else entry.caught_by
    effort = make_effort([own] if aimed and own in REGISTRY else entry.only, lora=entry.lora())
    log = REPORTS / f"{name}.log"
    log.write_bytes(b"")
    ours, theirs = [], []
    reference, candidate = sources(entry, log)
    if entry.engine == "vllm":
        reference = _asking_published_criteria(reference, ours)
        candidate = _asking_published_criteria(candidate, theirs)
    with planted(*entry.plugins) if entry.plugins else nullcontext():
        report = run(
            reference, candidate, effort, Limits(min_acceptance=entry.min_acceptance), log=log
        )
    report.write_json(REPORTS / f"{name}.json")
    report.write_html(REPORTS / f"{name}.html")
    if entry.engine != "vllm":
        return report, (None, None)
    if not theirs or theirs[0] is None:
        return report, (True, True)
    vllm = published_criteria.vllm_fails(ours[0], theirs[0])
    return report, (bool(vllm), published_criteria.sglang_fails(theirs[0]))


def main():
    parser = argparse.ArgumentParser(prog="nox -s faults --", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(ENTRIES))
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 4))
    parser.add_argument("--aimed", action="store_true", help="run only a fault's own check")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in ENTRIES]:
        parser.error(f"no entry {unknown[0]!r}: choose from {', '.join(ENTRIES)}")
    names = options.names or list(ENTRIES)
    os.environ.update(ENGINE_ENV)
    REPORTS.mkdir(parents=True, exist_ok=True)
    tiny_model()

    print("| Entry | Is | Verdict | Failed checks | As expected | vLLM's tests | SGLang's test |")
    print("|---|---|---|---|---|---|---|", flush=True)
    words = {True: "fail", False: "pass", None: "not run"}
    alarms = {"fault": [], "control": []}
    surprises = []
    attempt = functools.partial(_try, aimed=options.aimed)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for name, (report, published) in zip(names, pool.map(attempt, names), strict=True):
            wanted = ENTRIES[name].caught_by
            failed = [row.name for row in report.checks if row.status == "failed"]
            expected = wanted in failed if wanted else report.verdict == "lossless"
            kind = "fault" if wanted else "control"
            alarms[kind].append((report.verdict == "broken", *published))
            surprises += [] if expected else [name]
            cells = [name, kind, report.verdict, ", ".join(failed), "yes" if expected else "NO"]
            print("| " + " | ".join(cells + [words[p] for p in published]) + " |", flush=True)

    print("\n| Criteria | Faults caught | False alarms |\n|---|---|---|")
    for column, label in enumerate(("spec-decode-checks", "vLLM's tests", "SGLang's test")):
        raised = [
            [row[column] for row in rows if row[column] is not None] for rows in alarms.values()
        ]
        print(f"| {label} | " + " | ".join(f"{sum(r)} of {len(r)}" for r in raised) + " |")
    print(f"\nReports and logs: {REPORTS}")
    return f"Not as expected: {', '.join(surprises)}" if surprises else 0


if __name__ == "__main__":
    sys.exit(main())
