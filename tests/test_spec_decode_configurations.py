"""Changes other than speculation, which must not alter what real vLLM says either."""

import os
import re

import pytest

from spec_decode_checks import check
from testbed.engine import GRAPHS, NGRAM, tiny_engine_kwargs
from testbed.faults import planted
from testbed.faults.entries import REPAIRS

pytestmark = [pytest.mark.engine, pytest.mark.device_memory(gib=3)]

CHECKS = ["greedy", "logprobs", "stop-tokens", "max-model-len"]


@pytest.fixture
def compare(tiny_model, device_lease, tmp_path):
    """Return the report, and the arguments that vLLM logged: the candidate's, the reference's."""

    def run(*config, only=CHECKS, **options):
        kwargs, log = tiny_engine_kwargs(**device_lease.vllm_kwargs), tmp_path / "engines.log"
        log.write_text("")
        options |= {"engine_kwargs": kwargs, "only": only, "quick": True, "log": log}
        report = check(tiny_model.target, *config, shrink_minutes=0, **options)
        return report, re.findall(r"non-default args: (.*)", log.read_text())

    return run


def assert_all_passed(report):
    report.assert_lossless()
    assert {row.status for row in report.checks[:-1]} == {"passed"}


@pytest.mark.parametrize(
    "setting",
    ["enable_prefix_caching", pytest.param("enable_chunked_prefill", marks=pytest.mark.slow)],
)
def test_a_setting_on_and_off(compare, setting):
    report, boots = compare(candidate_kwargs={setting: True}, reference_kwargs={setting: False})
    assert_all_passed(report)
    assert [re.search(rf"'{setting}': (\w+)", boot)[1] for boot in boots] == ["True", "False"]
    assert "speculation (the candidate has none)" in report.reason


@pytest.mark.slow
def test_a_fault_of_the_prefix_cache_is_found_without_speculation(compare):
    with planted("cache_hit_skips_a_token"):
        off = {"enable_prefix_caching": False}
        report, _ = compare(reference_kwargs=off, only=["max-model-len"])
    assert report.verdict == "broken"
    assert """--reference-kwargs '{"enable_prefix_caching":false}'""" in report.findings[0].replay


@pytest.mark.slow
def test_two_draft_lengths(compare):
    shorter = {"speculative_config": NGRAM | {"num_speculative_tokens": 1}}
    with planted(*REPAIRS):
        report, boots = compare(NGRAM, reference_kwargs=shorter)
    assert_all_passed(report)
    assert [re.search(r"'num_speculative_tokens': (\d)", boot)[1] for boot in boots] == ["3", "1"]


def test_graphs_against_eager(compare, tmp_path):
    env = {"TORCHDYNAMO_DISABLE": "0", "VLLM_CACHE_ROOT": str(tmp_path / "cache")}
    report, _ = compare(candidate_kwargs=GRAPHS, candidate_env=env)
    assert_all_passed(report)
    # An emulated GPU captures graphs, and compiles nothing.
    is_compiled = any((tmp_path / "cache").glob("torch_compile_cache/*"))
    assert is_compiled == ("INTERPRETED_VLLM" not in os.environ)
