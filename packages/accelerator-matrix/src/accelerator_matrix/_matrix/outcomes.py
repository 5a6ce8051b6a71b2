"""One table of lanes against outcomes, from the lanes' JUnit files."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from xml.etree import ElementTree

from accelerator_matrix._matrix import LaneError, engine_tests

OUTCOMES = ("passed", "failed", "error", "skipped", "xfailed")
BAD = ("failed", "error")
MAX_ROWS = 40

# Outcome by test id, by lane. A lane that wrote no report has None.
Results = Mapping[str, Mapping[str, str] | None]


def read_reports(paths: Iterable[Path]) -> dict[str, dict[str, str]]:
    """A suite is named after its lane, so the shards of a lane merge."""
    results: dict[str, dict[str, str]] = {}
    for name, suite in _suites(paths):
        lane = results.setdefault(name, {})
        for case in suite.iter("testcase"):
            test = "::".join(filter(None, [case.get("classname"), case.get("name")]))
            # A test that fails, and then fails again in teardown, is written twice.
            if lane.get(test) not in BAD:
                lane[test] = _outcome(case)
    return results


def lanes_that_skipped(paths: Iterable[Path]) -> list[str]:
    """A complaint for each lane whose engine tests all skipped, over all its shards."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for lane, suite in _suites(paths):
        for found in suite.iterfind("properties/property"):
            name, value = found.get("name", ""), found.get("value", "")
            if name in engine_tests.COUNTS and value.isdecimal():
                counts[lane][name] += int(value)
    return [f"{lane}: {why}" for lane in counts if (why := engine_tests.all_skipped(counts[lane]))]


def _suites(paths: Iterable[Path]) -> Iterator[tuple[str, ElementTree.Element]]:
    for path in paths:
        try:
            suites = ElementTree.parse(path).iter("testsuite")
        except (OSError, ElementTree.ParseError) as error:
            raise LaneError(f"{path} is not a JUnit file ({error}); run its lane again") from None
        yield from ((suite.get("name", path.stem), suite) for suite in suites)


def _outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None:
        return "failed"
    if case.find("error") is not None:
        return "error"
    if (skipped := case.find("skipped")) is not None:
        return "xfailed" if skipped.get("type") == "pytest.xfail" else "skipped"
    return "passed"


def format_table(results: Results) -> str:
    """Tests that differ between fork and spawn, then the other failures, then the totals."""
    ran = {lane: tests for lane, tests in results.items() if tests is not None}
    failing = {test for tests in ran.values() for test, result in tests.items() if result in BAD}
    differing = _differing(ran)
    sections = {
        "Differs between fork and spawn": sorted(differing, key=lambda t: (t not in failing, t)),
        "Other failures": sorted(failing - differing),
    }
    rows = [["", *results]]
    for title, tests in sections.items():
        if tests:
            rows.append([title])
        for test in tests[:MAX_ROWS]:
            cells = (ran.get(lane, {}).get(test, "-") for lane in results)
            rows.append([f"  {test}", *(c.upper() if c in BAD else c for c in cells)])
        if len(tests) > MAX_ROWS:
            rows.append([f"  and {len(tests) - MAX_ROWS} more"])
    rows.append(["Totals"])
    counts = {lane: Counter(tests.values()) for lane, tests in ran.items()}
    for outcome in OUTCOMES:
        totals = (str(counts[lane][outcome]) if lane in ran else "not run" for lane in results)
        rows.append([f"  {outcome}", *totals])

    widths = [max(len(row[i]) for row in rows if len(row) > 1) for i in range(len(rows[0]))]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _differing(ran: Mapping[str, Mapping[str, str]]) -> set[str]:
    differing = set()
    for lane, forked in ran.items():
        if "-fork" in lane and (spawned := ran.get(lane.replace("-fork", "-spawn"))):
            shared = forked.keys() & spawned.keys()
            differing |= {test for test in shared if forked[test] != spawned[test]}
    return differing
