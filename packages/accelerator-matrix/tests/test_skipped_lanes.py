"""A lane whose engine tests all skipped, through real nox and pytest."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from accelerator_matrix._matrix.engine_tests import LANE_VARIABLE, WHOLE

# The lane is real. Only its look at the environment's vLLM is left out.
NOXFILE = """
import sys
from pathlib import Path
from accelerator_matrix.nox import Environment, Matrix

Matrix._prepare = lambda self, session, *_, **__: Environment(session, Path(sys.executable))
Matrix(install=[]).add_sessions()
"""

SUITE = """
import pytest

def test_plain(): pass

@pytest.mark.device_memory(gib=1e6)
def test_a_too_large(): pass

@pytest.mark.device_memory(gib=0.01)
def test_b_gives_up(): pytest.skip("no model")

@pytest.mark.device_memory(gib=0.01)
def test_c_boots(): pass

@pytest.mark.engine
def test_imports(): pass

@pytest.mark.engine
@pytest.mark.xfail
def test_known_bug(): assert False

@pytest.mark.engine
@pytest.mark.accelerator("cuda")
def test_elsewhere(): pass
"""


@pytest.fixture
def project(pytester, monkeypatch):
    pytester.makepyfile(noxfile=NOXFILE, test_it=SUITE)
    pytester.makeini("[pytest]\nmarkers = engine\naddopts = -p accelerator_matrix -p xdist")
    for name in [name for name in os.environ if name.startswith(("NOX", "PYTEST_XDIST"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("ACCELERATOR_MATRIX_LEDGER", str(Path("ledger").absolute()))
    return pytester


def nox(session, *arguments):
    command = [sys.executable, "-m", "nox", "-s", session, "--", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_the_lane_fails_though_other_tests_passed(project):
    status, output = nox("cpu-spawn", "-n1", "-k", "not boots")
    assert "2 passed, 3 skipped" in output
    assert output.count("every test marked device_memory was skipped (2 in all)") == 1
    assert status == 1


def test_shards_are_judged_together_by_the_summary(project):
    def shard(number):
        return nox("cpu-fork", "-n0", "-k", "large or boots", f"--shard={number}/2")[0]

    assert shard(1) == 0
    status, output = nox("summary")
    assert (status, "cpu-fork: every test marked device_memory" in output) == (1, True)
    assert shard(2) == nox("summary")[0] == 0


@pytest.mark.parametrize(
    ("options", "status"),
    [
        (["-m", "not engine and not device_memory"], 0),
        (["-k", "elsewhere or plain"], 1),
        (["-k", "elsewhere or known_bug"], 0),
        (["-k", "elsewhere or imports", "--setup-only"], 0),
    ],
)
def test_only_the_selected_tests_count_and_only_in_a_lane(project, monkeypatch, options, status):
    assert project.inline_run("--accelerator=cpu", *options).ret == 0
    monkeypatch.setenv(LANE_VARIABLE, WHOLE)
    assert project.inline_run("--accelerator=cpu", *options).ret == status


@pytest.mark.parametrize(
    ("options", "status"),
    [([], 1), (["-n1"], 1), (["-m", "not device_memory"], 0)],
)
def test_a_module_that_skips_itself_counts(project, monkeypatch, options, status):
    skipping = f"import pytest\npytest.importorskip('no_such_kernels')\n{SUITE}"
    project.makepyfile(test_it=skipping, test_other="def test_plain(): pass")
    monkeypatch.setenv(LANE_VARIABLE, WHOLE)
    result = project.runpytest_inprocess("--accelerator=cpu", *options)
    assert result.ret == status
    assert ("device_memory was skipped (1 in all)" in result.stdout.str()) == bool(status)
