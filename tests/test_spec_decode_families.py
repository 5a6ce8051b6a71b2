"""spec-decode-checks on twins of hybrids, MoE and MLA. `nox -s faults` makes whole runs of each."""

import os
import re

import pytest

from spec_decode_checks import UsageError, check
from testbed.engine import NGRAM, tiny_engine_kwargs
from testbed.faults import planted
from testbed.faults.entries import ENTRIES, ROUTING
from testbed.twins import twin

pytestmark = [pytest.mark.engine, pytest.mark.interpreted, pytest.mark.device_memory(gib=3)]
MARKS = ["eos", "json-schema", "tool-calls", "reasoning", "thinking-budget"]


@pytest.fixture
def results(device_lease, tmp_path):
    """Of a quick run of an entry of the catalogue, by check."""

    def run(name, only, *more_plugins, settings=None, **options):
        entry = ENTRIES[name]
        kwargs = tiny_engine_kwargs(**device_lease.vllm_kwargs, **entry.kwargs, dtype=entry.dtype)
        kwargs |= settings or {}
        options |= {"quick": True, "only": only, "shrink_minutes": 0, "log": tmp_path / "log"}
        model, config = entry.model(), entry.speculative_config()
        with planted(*entry.plugins, *more_plugins):
            report = check(model, config, engine_kwargs=kwargs, **options)
        print(report)
        return {row.name: row for row in report.checks}

    return run


def with_status(rows, status):
    return {name for name, row in rows.items() if row.status == status}


def test_a_hybrid_with_mtp_and_graphs_is_lossless_and_reaches_every_mark(results):
    # A prefill beside drafts needs room for a whole block of 64 tokens.
    settings = {"max_num_batched_tokens": 80}
    rows = results("qwen3.5", ["recurrent-state", "one-token-prompts", *MARKS], settings=settings)
    assert with_status(rows, "passed") == rows.keys()
    assert "offsets 0, 1, 2" in rows["recurrent-state"].detail
    assert "a prefill was preempted" in rows["recurrent-state"].detail


@pytest.mark.parametrize(
    "name",
    [
        "state-is-not-saved-inside-a-block",
        "last-draft-gets-the-next-best-expert",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("short-chunk-is-taken-for-drafts", "latent-attention-sees-later-drafts")
        ),
    ],
)
def test_a_fault_in_a_kind_of_layer_fails_its_check(results, name):
    wanted = ENTRIES[name].caught_by
    assert wanted in with_status(results(name, [wanted]), "failed")


def test_experts_that_rounding_chooses_raise_no_alarm(results):
    rows = results("moe", ["greedy", "logprobs", "long-outputs", "prefix-cache"], settings=ROUTING)
    assert with_status(rows, "passed") == rows.keys()


def test_faults_that_leave_the_tokens_right(results, capsys):
    others = ("token_texts_lag_in_a_block", "cache_hit_passes_the_scored_rows")
    results("routed-experts-lag-in-a-block", ["prefix-cache", "prompt-logprobs"], *others)
    ids = re.findall(r"(?:wrong|missing|malformed)-[\w-]+", capsys.readouterr().out)
    for word in ("routed-experts", "decoded-token", "prompt-logprob-start"):
        assert any(word in id_ for id_ in ids), ids


@pytest.mark.slow
def test_a_steered_twin_shows_faults_at_its_marks(results):
    faults = ("eos_missed", "grammar_misses_a_drafted_mark", "thinking_budget_misses_the_block")
    failed = with_status(results("qwen3.5", MARKS, *faults), "failed")
    assert failed == set(MARKS)


@pytest.mark.accelerator("cuda")
@pytest.mark.parametrize("own_process", ["0", pytest.param("1", marks=pytest.mark.slow)])
def test_what_the_gpu_cannot_run_is_named_and_is_no_finding(device_lease, tmp_path, own_process):
    """A router in float32 imports CuTe DSL."""
    kwargs = tiny_engine_kwargs(**device_lease.vllm_kwargs)
    options = {"candidate_env": {"VLLM_ENABLE_V1_MULTIPROCESSING": own_process}}
    with pytest.raises(UsageError, match=r"^interpreted-vllm does not support the library cutlass"):
        check(twin("qwen3_moe"), engine_kwargs=kwargs, log=tmp_path / "log", **options)


@pytest.mark.slow
@pytest.mark.accelerator("rocm")
@pytest.mark.parametrize(
    ("fault", "way", "place"),
    [
        ("first_stage_fails_on_bad_words", "pipeline", "add_requests: no room for bad words"),
        ("second_rank_fails_to_profile", "tensor", "profile_run: no room for a profile"),
    ],
)
def test_an_error_that_only_one_rank_has_is_named(fault, way, place, tmp_path, monkeypatch):
    monkeypatch.setenv("INTERPRETED_VLLM", os.environ["INTERPRETED_VLLM"] + ",gpus=2")
    for mask in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        monkeypatch.delenv(mask, raising=False)
    options = {"quick": True, "only": ["bad-words"], "shrink_minutes": 0, "log": tmp_path / "log"}
    options |= {"candidate_kwargs": {f"{way}_parallel_size": 2}, "timeout": 100}
    with planted(fault):
        report = check(twin("llama"), NGRAM, engine_kwargs=tiny_engine_kwargs(), **options)
    [finding] = report.findings
    assert finding.message == f"IndexError in {place}"
