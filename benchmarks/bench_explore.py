"""What `explore` finds of the fault catalogue, with no aimed check, and how soon.

A fault counts as found at the end of the first round that has a finding. A control is explored for
a fixed time. Name entries to run only those.
"""

import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from spec_decode_checks._explore import explore
from spec_decode_checks._model.options import with_defaults
from spec_decode_checks._model.workload import Thresholds
from spec_decode_checks._run import make_workload
from spec_decode_checks._session import Session, TriageOptions
from testbed.catalogue import sources
from testbed.engine import ENGINE_ENV
from testbed.faults import planted
from testbed.faults.entries import ENTRIES

FAULT_MINUTES, CONTROL_MINUTES, GOAL = 8, 3, 0.9
REPORTS = Path("reports/explore")


def explored(name):
    entry, log = ENTRIES[name], REPORTS / f"{name}.log"
    log.write_bytes(b"")
    # A control's finding is a false alarm or a real bug, and only a script can tell which.
    kept = {} if entry.caught_by else {"shrink_minutes": 5, "reproducers": REPORTS / name}
    triage_options = TriageOptions.of(with_defaults(**{"shrink_minutes": 0} | kept))
    thresholds = Thresholds(min_acceptance=entry.min_acceptance)
    start, report = time.monotonic(), None
    try:
        with planted(*entry.plugins) if entry.plugins else nullcontext():
            report = explore(
                Session(*sources(entry, log), thresholds, triage_options=triage_options),
                make_workload(lora=entry.lora()),
                FAULT_MINUTES if entry.caught_by else CONTROL_MINUTES,
                is_done=lambda causes: bool(entry.caught_by and causes),
            )
    except AssertionError as error:
        if report is None or "never ran" not in str(error):
            raise
    report.write_json(REPORTS / f"{name}.json")
    return [finding.id for finding in report.findings], time.monotonic() - start


def main():
    os.environ.update(ENGINE_ENV)
    REPORTS.mkdir(parents=True, exist_ok=True)
    names, times, alarms = sys.argv[1:] or list(ENTRIES), [], 0
    print("| Entry | Is | Seconds | Found |\n|---|---|---|---|", flush=True)
    jobs = min(len(os.sched_getaffinity(0)), 4)
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        for name, (found, seconds) in zip(names, pool.map(explored, names), strict=True):
            kind = "fault" if ENTRIES[name].caught_by else "control"
            times += [seconds] if found and kind == "fault" else []
            alarms += bool(found) and kind == "control"
            print(f"| {name} | {kind} | {seconds:.0f} | {', '.join(found)} |", flush=True)
    faults = sum(bool(ENTRIES[name].caught_by) for name in names)
    print("\n| What | Measured | Goal |\n|---|---|---|")
    print(f"| Faults found in {FAULT_MINUTES} minutes | {len(times)} of {faults} | {GOAL:.0%} |")
    print(f"| Controls with a finding | {alarms} of {len(names) - faults} | 0 |")
    if times:
        middle, longest = statistics.median(times), max(times)
        print(f"| Time to the first finding | median {middle:.0f} s, at most {longest:.0f} s | |")


if __name__ == "__main__":
    main()
