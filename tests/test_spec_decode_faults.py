"""A few entries of the catalogue. `nox -s faults` runs them all, one at a time."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from determinism_kwargs import determinism_kwargs
from spec_decode_checks import check
from spec_decode_checks._checks import REGISTRY
from testbed.engine import NGRAM, tiny_engine_kwargs
from testbed.faults import planted
from testbed.faults.entries import ENTRIES, NOISE, REASONING, REPAIRS
from testbed.forcing import engine
from testbed.tiny_variants import variant

pytestmark = [pytest.mark.engine, pytest.mark.device_memory(gib=2)]

ONE_PARAMETER = [name for name, check in REGISTRY.items() if not check.is_optional]


@pytest.fixture
def check_vllm(tiny_model, device_lease, tmp_path):
    def run(*plugins, model=tiny_model.target, config=NGRAM, settings=None, **options):
        kwargs = tiny_engine_kwargs(**device_lease.vllm_kwargs, **REASONING, **settings or {})
        with planted(*plugins):
            log = tmp_path / "engines.log"
            options.setdefault("shrink_minutes", 0)
            return check(model, config, engine_kwargs=kwargs, log=log, **options)

    return run


def with_status(report, status):
    return {row.name for row in report.checks if row.status == status}


def test_a_correct_engine_is_lossless_despite_noise(check_vllm):
    # The CPU platform's usual blocks are too long for a second turn in the tiny context.
    report = check_vllm(*REPAIRS, NOISE, quick=True, settings={"block_size": 32})
    report.assert_lossless()
    assert max(report.noise.largest_gaps.values()) > 0.1
    assert {row.name for row in report.checks if row.status != "passed"} == {
        "lora",
        "images",
        "recurrent-state",
    }
    assert "the reference has it too" not in report.reason
    assert "in all 4 modes" in report.checks[2].detail


def test_each_of_several_faults_fails_its_own_check_and_no_other(check_vllm):
    faults = [
        ENTRIES[name]
        for name in (
            "lenient-acceptance",
            "logits-mode-gives-logprobs",
            "bad-words-ignored",
            "stop-string-missed",
            "context-ends-early",
        )
    ]
    at_bonus = ENTRIES["min-tokens-misses-the-bonus"]
    report = check_vllm(
        *at_bonus.plugins, *(fault.plugins[-1] for fault in faults), only=ONE_PARAMETER
    )
    assert report.verdict == "broken"
    assert with_status(report, "failed") == {fault.caught_by for fault in (*faults, at_bonus)}


def failing(check_vllm, *names, beside=(), **options):
    """The checks that fail with all these faults at once, and those that should."""
    faults = [ENTRIES[name] for name in names if name in ENTRIES]
    wanted = {fault.caught_by for fault in faults}
    plugins, only = (fault.plugins[-1] for fault in faults), [*wanted & {*REGISTRY}, *beside]
    report = check_vllm(*REPAIRS, *plugins, only=only, quick=True, **options)
    print(report)
    return with_status(report, "failed"), wanted


def test_each_fault_that_waits_for_a_situation_fails_its_check(check_vllm):
    failed, wanted = failing(
        check_vllm,
        *("length-is-checked-before-the-stop", "output-buffer-overruns", "min-p-ignored"),
        *("generated-blocks-are-cached-short", "abort-leaves-its-drafts-to-a-neighbour"),
        *("preemption-forgets-the-penalties", "choices-share-a-seed", "prompt-logprobs-lag"),
        *("json-runs-past-its-end", "grammar-misses-a-drafted-mark"),
        beside=["greedy", "late-arrivals", "streaming"],
    )
    assert failed == wanted


def test_faults_on_a_model_that_reads_images(check_vllm):
    failed, wanted = failing(
        check_vllm,
        *("images-share-one-cache-key", "late-arrivals-inherit-a-penalty"),
        *("first-drafts-get-no-page", "thinking-budget-misses-the-block"),
        beside=["greedy", "json-schema"],
        model=variant("images"),
    )
    assert failed == wanted


def test_faults_that_only_one_kind_of_request_shows(check_vllm):
    failed, wanted = failing(
        check_vllm,
        *("repetition-missed", "token-ids-of-a-neighbour"),
        *("verifier-ignores-the-seed", "constraint-sharpens-the-draws"),
        beside=["greedy"],
        sampled_tokens=8000,
    )
    assert failed == wanted


@pytest.mark.parametrize("name", ["drafts-get-the-first-adapter", "adapter-misses-the-drafts"])
def test_an_adapter_that_is_lost_in_the_drafts(check_vllm, name):
    entry = ENTRIES[name]
    options = {"model": entry.model(), "lora": entry.lora(), "settings": {"dtype": entry.dtype}}
    failed, wanted = failing(check_vllm, entry.name, beside=["greedy"], **options)
    assert failed == wanted == {"lora"}


@pytest.mark.parametrize("repaired", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_v2_runners_own_bugs(check_vllm, repaired):
    config = ENTRIES["real-block-dead-end"].speculative_config()
    only = ["parameter-pairs", "one-token-prompts"]
    report = check_vllm(*REPAIRS if repaired else (), config=config, only=only, quick=True)
    assert with_status(report, "passed" if repaired else "failed") >= set(only)
    kinds = [finding.kind for finding in report.findings]
    assert kinds == ([] if repaired else ["wrong token", "surplus prompt logprobs"])
    if repaired:
        details = {row.name: row.detail for row in report.checks}
        assert "6 met a draft that leaves no token" in details["parameter-pairs"]
        assert "cached but for one token" in details["one-token-prompts"]


@pytest.mark.slow
def test_a_prompt_that_is_padded_by_a_single_draft(check_vllm):
    config = NGRAM | {"num_speculative_tokens": 1}
    [finding] = check_vllm(config=config, only=["one-token-prompts"], quick=True).findings
    assert finding.message == "a prompt of length 1 got logprobs for 2 tokens"


@pytest.mark.slow
def test_a_requests_own_tools_and_schema_are_sent(check_vllm):
    tool = {"type": "function", "function": {"name": "save", "parameters": {"type": "object"}}}
    messages = [{"role": "user", "content": "Say this and no more: one old man took his grey dog"}]
    schema = {"json_schema": {"schema": {"enum": ["one", "two"]}}}
    prompts = [
        {"messages": messages, "tools": [tool]},
        {"messages": messages, "response_format": schema},
    ]
    report = check_vllm(*REPAIRS, prompts=prompts, only=["json-schema", "tool-calls"], quick=True)
    report.assert_lossless()
    # Each check has 6 requests of its own.
    assert [row.detail[:10] for row in report.checks[1:3]] == 2 * ["7 requests"]


def test_a_finding_is_shrunk_to_a_script_that_needs_only_vllm(check_vllm, tmp_path):
    fault = ENTRIES["min-tokens-misses-the-bonus"]
    options = {"only": ["min-tokens"], "quick": True, "shrink_minutes": 30, "reproducers": tmp_path}
    [finding] = check_vllm(*fault.plugins, **options).findings
    assert finding.id == "wrong-token-min-tokens-stop-token-ids-bonus"
    assert (len(finding.scenario), finding.recurrence.times) == (1, finding.recurrence.tries)
    script = Path(finding.reproducer)
    assert "spec_decode_checks" not in script.read_text()
    assert "dtype: float32" in script.with_suffix(".md").read_text()
    for plugins, status in ((fault.plugins, 1), (REPAIRS, 0)):
        with planted(*plugins):
            assert subprocess.run([sys.executable, script]).returncode == status


def test_a_planted_fault_that_never_ran_is_an_error(tiny_model, device_lease):
    with (
        pytest.raises(AssertionError, match="never ran: lenient_acceptance in "),
        planted("lenient_acceptance"),
        engine(tiny_model.target, device_lease, spawned=True) as llm,
    ):
        llm.generate("Without speculation, nothing is verified")


def python_example(page):
    text = (Path(__file__).parents[1] / page).read_text("utf-8")
    [example] = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    return example


def test_the_readmes_example(tiny_model, device_lease, monkeypatch, tmp_path):
    names = {"MODEL": tiny_model.target}
    names["ENGINE_KWARGS"] = tiny_engine_kwargs(**device_lease.vllm_kwargs, **determinism_kwargs())
    # The one test in which the engine core gets a process of its own, by the lane's start method.
    monkeypatch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "1")
    names["ENGINE_KWARGS"]["distributed_executor_backend"] = "uni"
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    exec(python_example("packages/spec-decode-checks/README.md"), names)
    names["test_speculation_is_lossless"]()
    [log] = tmp_path.glob("spec-decode-checks-*.log")
    assert "EngineCore" in log.read_text()
