import os
import subprocess
import sys

import pytest


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("DETERMINISM_KWARGS_PLATFORM", "rocm")

    def run(source, **options):
        pytester.makepyfile("import os, pytest\n" + source)
        return pytester.runpytest_inprocess("-pdeterminism_kwargs", "--strict-markers", **options)

    return run


def test_the_marker_covers_a_test_with_its_fixtures_and_no_more(run):
    result = run("""
@pytest.fixture(scope="class")
def engine():
    yield os.environ.get("VLLM_BATCH_INVARIANT")
    assert os.environ["VLLM_BATCH_INVARIANT"] == "1"

@pytest.mark.determinism("batch-invariant")
class TestMarked:
    def test_wide_fixture(self, engine):
        assert engine == "1"

    def test_profile(self, determinism):
        assert determinism.kwargs == {"attention_backend": "TRITON_ATTN"}

@pytest.mark.determinism(level="batch-invariant", platform="cuda")
def test_failing(determinism):
    assert determinism.platform != "cuda"

def test_unmarked(determinism):
    assert determinism.kwargs == {"max_num_seqs": 1}
    assert "VLLM_BATCH_INVARIANT" not in os.environ
""")
    result.assert_outcomes(passed=3, failed=1)


def test_a_file_is_relative_to_the_root_directory(run, pytester):
    pytester.makefile(".json", found='{"format_version": 1, "kwargs": {}, "env": {"FOUND": "1"}}')
    result = run("""
def test_wanders_off(tmp_path):
    os.chdir(tmp_path)

@pytest.mark.determinism(file="found.json")
def test_file():
    assert os.environ["FOUND"] == "1"
""")
    result.assert_outcomes(passed=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("'hard'", "Unknown level 'hard'*"),
        ("'batch-invariant', platform='cpu'", "Platform 'cpu' does not support*"),
        ("levle='strict'", "*not levle."),
        ("'strict', 'rocm'", "it takes one level*"),
    ],
)
def test_a_bad_marker_is_an_error_of_its_test_unless_that_is_skipped(run, arguments, message):
    result = run(f"""
pytestmark = pytest.mark.determinism({arguments})

def test_bad(): pass

@pytest.mark.skip
def test_skipped(): pass
""")
    result.assert_outcomes(errors=1, skipped=1)
    result.stdout.fnmatch_lines([f"@pytest.mark.determinism: {message}"])
    result.stdout.no_fnmatch_line("*During handling*")


def test_ctrl_c_restores_the_environment(run):
    source = """
@pytest.mark.determinism("batch-invariant")
def test_interrupted():
    raise KeyboardInterrupt
"""
    assert run(source, no_reraise_ctrlc=True).ret == pytest.ExitCode.INTERRUPTED
    assert "VLLM_BATCH_INVARIANT" not in os.environ


def test_the_plugin_imports_nothing_but_itself():
    script = """
import sys, pytest
before = set(sys.modules)
import determinism_kwargs._pytest_plugin
print(*sorted(set(sys.modules) - before))
"""
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert imported == ["determinism_kwargs", "determinism_kwargs._pytest_plugin"]
