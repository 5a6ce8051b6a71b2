"""Real transformers, whose bfloat16 kernels are noisy and whose stop strings are wrong."""

import subprocess
import sys

import pytest

from spec_decode_checks import check

pytestmark = [pytest.mark.engine, pytest.mark.device_memory(gib=2)]


def test_prompt_lookup_in_bfloat16_fails_for_its_real_bug_and_not_for_noise(tiny_model, tmp_path):
    report = check(
        tiny_model.target,
        {"prompt_lookup_num_tokens": 3},
        engine="transformers",
        engine_kwargs={"dtype": "bfloat16"},
        quick=True,
        reproducers=tmp_path,
        log=tmp_path / "engines.log",
    )
    [finding] = report.findings
    assert (finding.check, finding.id) == ("stop-strings", "wrong-ending-late-stop")
    done = subprocess.run([sys.executable, finding.reproducer], capture_output=True, text=True)
    assert (done.returncode, "expected: " in done.stdout) == (1, True)
    assert report.noise.tolerance > 0.1


def test_an_assistant_model(tiny_model, tmp_path):
    report = check(
        tiny_model.target,
        {"assistant_model": tiny_model.draft, "num_assistant_tokens": 3},
        engine="transformers",
        only=["greedy", "logprobs", "stop-tokens"],
        quick=True,
        log=tmp_path / "engines.log",
    )
    report.assert_lossless()
    assert report.noise.tolerance < 1e-3
