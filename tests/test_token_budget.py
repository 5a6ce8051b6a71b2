"""A live speculative engine runs its profile pass and a full batch at a tight token budget."""

import os
import re
from urllib.parse import parse_qsl

import pytest

from spec_decode_checks import check
from testbed.engine import NGRAM, draft_model, tiny_engine_kwargs
from testbed.faults import planted

pytestmark = [pytest.mark.engine, pytest.mark.device_memory(gib=2)]


def budget_report(model, config, lease, tmp_path):
    kwargs = tiny_engine_kwargs(**lease.vllm_kwargs, max_num_batched_tokens=48, max_num_seqs=24)
    options = {"only": ["token-budget"], "quick": True, "log": tmp_path / "engines.log"}
    return check(model.target, config, engine_kwargs=kwargs, shrink_minutes=0, **options)


def test_the_profile_run_and_a_full_batch_fit(tiny_model, device_lease, tmp_path):
    # A draft model takes slots of its own out of the budget, which n-gram drafts do not.
    with planted("profile_run_needs_a_fresh_runner"):
        report = budget_report(tiny_model, draft_model(tiny_model), device_lease, tmp_path)
    report.assert_lossless()
    assert "scheduler 48, runner 48; verification filled a step to 4" in report.checks[1].detail
    is_cpu = report.environment["candidate"].device == "cpu"
    assert ("second sampler pass" in report.reason) == is_cpu
    emulated = dict(parse_qsl(os.environ.get("INTERPRETED_VLLM", ""), separator=",")).get("gpu")
    named = re.search(r"emulated (\w+) \(torch references stood in for .*_C\.", report.reason)
    assert (named and named[1]) == emulated


def test_the_old_bug_is_caught_with_both_numbers(tiny_model, device_lease, tmp_path):
    with planted("profile_asserts_the_smaller_budget"):
        report = budget_report(tiny_model, NGRAM, device_lease, tmp_path)
    assert report.verdict == "broken"
    [finding] = report.findings
    assert "120 tokens exceed the scheduler's 48" in finding.message
    # A GPU worker makes its profile run at boot. The CPU worker makes none, so the check does.
    is_cpu = report.environment["reference"].device == "cpu"
    assert finding.check == ("token-budget" if is_cpu else "start")
    both = "max_num_tokens of 120, with the scheduler's max_num_batched_tokens at 48"
    assert (both in finding.message) == is_cpu
