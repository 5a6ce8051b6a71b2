"""What pytest says under the emulator. The engine tests have real operations and engines."""

import pytest

TESTS = """
import subprocess, sys
import pytest
from interpreted_vllm._errors import unsupported
from interpreted_vllm._stand_ins import note

@pytest.fixture
def refusing():
    raise unsupported("this fixture")

def test_refused():
    raise unsupported("this operation")

def test_refused_in_a_fixture(refusing):
    pass

def test_refused_and_wrapped():
    raise RuntimeError("could not load") from unsupported("this layer")

def test_refused_in_a_child():
    script = "from interpreted_vllm._errors import unsupported; raise unsupported('a child')"
    raise RuntimeError(subprocess.run([sys.executable, "-c", script], stderr=-1, text=True).stderr)

def test_fails_after_a_refusal_that_it_expected():
    try:
        raise unsupported("that")
    except NotImplementedError as error:
        print(f"UnsupportedError: {error}")
        assert 1 == 2

def test_uses_references():
    note("_C.here")
    script = "from interpreted_vllm._stand_ins import note; note('_C.in_a_child')"
    subprocess.run([sys.executable, "-c", script], check=True)
"""


@pytest.mark.parametrize("workers", ["0", "1"])
def test_a_refusal_skips_and_the_summary_names_the_references(pytester, monkeypatch, workers):
    monkeypatch.setenv("INTERPRETED_VLLM", "gpu=h100")
    monkeypatch.delenv("INTERPRETED_VLLM_REFERENCES", raising=False)
    pytester.makepyfile(TESTS)
    result = pytester.runpytest_subprocess("-rs", "-n", workers)
    result.assert_outcomes(passed=1, failed=1, skipped=4, warnings=0)
    result.stdout.fnmatch_lines(
        [
            "interpreted-vllm: an emulated NVIDIA H100*",
            "*= not tested: references stood in for these operations =*",
            "_C.here, _C.in_a_child",
            "SKIPPED *does not support this operation: run this on a GPU",
        ]
    )


def test_without_the_emulator_a_refusal_is_a_failure(pytester, monkeypatch):
    monkeypatch.delenv("INTERPRETED_VLLM", raising=False)
    monkeypatch.delenv("INTERPRETED_VLLM_REFERENCES", raising=False)
    pytester.makepyfile(TESTS)
    pytester.runpytest_subprocess().assert_outcomes(passed=1, failed=4, errors=1)
