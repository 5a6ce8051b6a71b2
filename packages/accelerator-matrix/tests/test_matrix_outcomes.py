"""Shards, and the table that is made from real JUnit files."""

import pytest

from accelerator_matrix._matrix import LaneError
from accelerator_matrix._matrix.outcomes import format_table, read_reports

SUITE = """
import os, pytest

FORK = os.environ["LANE"].endswith("fork")

@pytest.fixture
def bad_teardown():
    yield
    raise OSError

def test_always_fails(bad_teardown): assert False
def test_errors(bad_teardown): pass
def test_fork_only(): FORK or pytest.skip()
def test_lost_in_spawn(): assert FORK
def test_passes(): pass
def test_xfails(): pytest.xfail()
"""


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return lambda *arguments: pytester.inline_run(
        "-p", "accelerator_matrix._matrix.shards", *arguments
    )


def test_table(pytester, run, monkeypatch):
    pytester.makepyfile(test_it=SUITE)
    for lane in ("cpu-fork", "cpu-spawn"):
        monkeypatch.setenv("LANE", lane)
        for shard in (1, 2):
            junit = [f"--junitxml={lane}-{shard}.xml", "-o", f"junit_suite_name={lane}"]
            run(f"--lane-shard={shard}/2", *junit)
    results = read_reports(sorted(pytester.path.glob("*.xml"))) | {"cuda-fork": None}
    assert format_table(results).splitlines() == [
        "                               cpu-fork  cpu-spawn  cuda-fork",
        "Differs between fork and spawn",
        "  test_it::test_lost_in_spawn  passed    FAILED     -",
        "  test_it::test_fork_only      passed    skipped    -",
        "Other failures",
        "  test_it::test_always_fails   FAILED    FAILED     -",
        "  test_it::test_errors         ERROR     ERROR      -",
        "Totals",
        "  passed                       3         1          not run",
        "  failed                       1         2          not run",
        "  error                        1         1          not run",
        "  skipped                      0         1          not run",
        "  xfailed                      1         1          not run",
    ]


def test_other_hardware_is_no_difference_of_start_method():
    table = format_table({"cpu-fork": {"t": "passed"}, "rocm-spawn-emulated": {"t": "failed"}})
    assert table.splitlines()[1] == "Other failures"


def test_a_long_list_is_cut_and_says_so():
    table = format_table({"cpu-fork": {f"t{number}": "failed" for number in range(100)}})
    assert "\n  and 60 more\n" in table


def test_a_truncated_report_is_an_error(tmp_path):
    (tmp_path / "cut.xml").write_text("<testsuites><testsuite")
    with pytest.raises(LaneError, match=r"cut\.xml is not a JUnit file"):
        read_reports([tmp_path / "cut.xml"])


def test_shards_partition_the_selection_and_share_the_engine_tests(pytester, run):
    pytester.makeini("[pytest]\nmarkers = device_memory")
    pytester.makepyfile("""
        import pytest

        heavy = pytest.mark.device_memory(gib=1)
        cases = [pytest.param(n, marks=[] if n % 3 else [heavy]) for n in range(9)]

        @pytest.mark.parametrize("n", cases)
        def test_kept(n): pass
        def test_dropped(): pass
    """)
    shards = []
    for number in (1, 2, 3):
        passed, _, _ = run(f"--lane-shard={number}/3", "-k", "kept").listoutcomes()
        shards.append([int(report.nodeid[-2]) for report in passed])
    assert shards == [[0, 1, 5], [2, 3, 7], [4, 6, 8]]


@pytest.mark.parametrize("workers", ["0", "1"])
def test_an_empty_shard_passes_but_an_empty_selection_does_not(pytester, run, workers):
    pytester.makepyfile("def test_only(): pass")
    arguments = ["-p", "xdist", "-n", workers, "--lane-shard=2/2"]
    assert run(*arguments).ret == pytest.ExitCode.OK
    assert run(*arguments, "-k", "typo").ret == pytest.ExitCode.NO_TESTS_COLLECTED
