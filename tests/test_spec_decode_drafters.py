"""Each drafter of vLLM on its own terms, and what spec-decode-checks assumes about them."""

import os
from contextlib import closing

import pytest
from msgspec.structs import replace

from spec_decode_checks import Request, UsageError, assert_logprobs_match, check
from spec_decode_checks._engines.offline.vllm.defaults import with_defaults
from spec_decode_checks._engines.offline.vllm.driver import VllmEngine
from spec_decode_checks._model.scenario import Abort, Finished, ReadBudget, Refused, Submit, Wait
from spec_decode_checks._oracles.lookup import proposals
from testbed.engine import NGRAM, tiny_engine_kwargs
from testbed.faults import planted
from testbed.faults.entries import ENTRIES, REPAIRS
from testbed.greedy import PROMPTS, greedy_outputs
from testbed.launchers import generate, launchers
from testbed.random_models import random_image_model
from testbed.twins import twin, with_drafter

pytestmark = [pytest.mark.engine, pytest.mark.device_memory(gib=3)]


@pytest.fixture
def ngram_engine(tiny_model, device_lease, tmp_path):
    kwargs = tiny_engine_kwargs(**device_lease.vllm_kwargs)
    _, candidate = launchers(tiny_model.target, NGRAM, tmp_path / "log", engine_kwargs=kwargs)
    with planted(*REPAIRS), closing(candidate.open()) as engine:
        yield engine


def test_ngram_drafts_are_worked_out_as_this_runner_makes_them(ngram_engine):
    prompts, info = ngram_engine.tokenize(PROMPTS), ngram_engine.describe().info
    # Few tokens are allowed, so that most n-grams have several matches and drafts overlap the end.
    fields = {
        "max_tokens": 60,
        "ignore_eos": True,
        "temperature": 2,
        "allowed_token_ids": (9, 8, 7),
    }
    answers = generate(ngram_engine, [Request(prompt=prompt, **fields) for prompt in prompts])
    for prompt, answer in zip(prompts, answers, strict=True):
        offsets = [max(p.offset, 0) for p in proposals(prompt, answer.tokens, info)]
        assert offsets == [offset for size in answer.blocks for offset in range(size)]
        assert max(offsets) > 1


@pytest.mark.slow
def test_each_lossless_drafter_keeps_tokens_and_logprobs(device_lease):
    reference, _ = greedy_outputs(twin("qwen3"), device_lease)
    sampled = ENTRIES["block-sampled-drafts"].options
    for method, options in {
        **{name: {} for name in ("eagle3", "dflash", "dspark", "dflash2", "dspine", "xpress")},
        "draft_model": sampled,
    }.items():
        model, config = with_drafter("qwen3", method)
        candidate, accepted = greedy_outputs(
            model, device_lease, speculative_config=config | options
        )
        assert min(accepted) > 10, f"{method} drafts no better than chance"
        assert_logprobs_match(reference, candidate)


@pytest.mark.parametrize(
    "name", [pytest.param("lossy-fly", marks=pytest.mark.slow), "lossy-synthetic"]
)
def test_vllms_lossy_methods_are_broken(name, device_lease, tmp_path):
    entry, kwargs = ENTRIES[name], tiny_engine_kwargs(**device_lease.vllm_kwargs)
    options = {
        "quick": True,
        "only": ["greedy"],
        "shrink_minutes": 0,
        "log": tmp_path / "engines.log",
    }
    report = check(entry.model(), entry.speculative_config(), engine_kwargs=kwargs, **options)
    assert (report.verdict, report.findings[0].kind) == ("broken", "wrong token")


def test_an_input_that_cannot_be_chunked_leaves_the_token_budget_to_vllm(tiny_model, tmp_path):
    from transformers import WhisperConfig

    WhisperConfig(architectures=["WhisperForConditionalGeneration"]).save_pretrained(tmp_path)
    assert "max_num_batched_tokens" not in with_defaults(str(tmp_path), None, {})
    assert with_defaults(tiny_model.target, None, {})["max_num_batched_tokens"] == 128


def test_only_a_tiny_model_gets_a_small_cache(tmp_path):
    from transformers import LlamaConfig

    def blocks(model, **given):
        return with_defaults(model, None, given).get("num_gpu_blocks_override")

    LlamaConfig(architectures=["LlamaForCausalLM"]).save_pretrained(tmp_path)
    assert blocks(twin("llama")) == 4 * blocks(twin("llama"), block_size=64) == 2**14
    assert blocks(twin("llama"), kv_cache_memory_bytes=2**20) is blocks(str(tmp_path)) is None


def test_vllm_sends_no_usage_statistics(monkeypatch):
    from vllm import envs

    monkeypatch.delenv("DO_NOT_TRACK", raising=False)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with pytest.raises(UsageError):
        VllmEngine(twin("llama"), None, dtype="absent")
    assert envs.environment_variables["VLLM_DO_NOT_TRACK"]()


def test_a_model_whose_images_cannot_be_chunked_boots(tiny_model, device_lease, tmp_path):
    model = random_image_model(tmp_path, tiny_model.target)
    kwargs = tiny_engine_kwargs(**device_lease.vllm_kwargs, max_model_len=512, load_format="dummy")
    engine = VllmEngine(model, None, **kwargs)
    [answer] = generate(engine, [Request(prompt=(5, 6, 7), max_tokens=2, ignore_eos=True)])
    assert len(answer.tokens) == 2
    assert engine.run((ReadBudget(),))[0].scheduler_tokens >= 256
    engine.close()


def test_cached_tokens_may_come_from_a_connector_or_from_an_aborted_answer(device_lease):
    kwargs = tiny_engine_kwargs(
        **device_lease.vllm_kwargs, enable_prefix_caching=True, block_size=16
    )
    request = Request(prompt=tuple(range(20, 84)), max_tokens=40, ignore_eos=True, stream=True)

    def last_answer(*scenario):
        return [event for event in engine.run(scenario) if isinstance(event, Finished)][-1]

    with closing(VllmEngine(twin("llama"), None, **kwargs, kv_offloading_size=0.05)) as engine:
        salted = replace(request, cache_salt="another")
        said = last_answer(Submit(salted)).completion.tokens
        longer = replace(request, prompt=request.prompt + said, max_tokens=1)
        answer = last_answer(Submit(request), Wait(0, 36), Abort(0), Submit(longer))
        assert (answer.cached_tokens, answer.contradictions) == (96, {})

        engine._llm.reset_prefix_cache()
        answer = last_answer(Submit(replace(request, max_tokens=1)))
        assert (answer.cached_tokens, answer.contradictions) == (64, {})

        unseen = list(range(100, 140))
        engine._llm.generate({"prompt_token_ids": unseen})
        answer = last_answer(Submit(replace(longer, prompt=tuple(unseen))))
        assert "is 32, and other requests share 0" in answer.contradictions["num_cached_tokens"]


@pytest.mark.slow
def test_an_error_of_the_core_in_taking_a_request_is_no_refusal(device_lease, monkeypatch):
    def fail(request):
        raise ValueError("planted")

    kwargs = tiny_engine_kwargs(**device_lease.vllm_kwargs)
    with closing(VllmEngine(twin("llama"), None, **kwargs)) as engine:
        too_long = Request(prompt=(5,) * 300, max_tokens=1)
        assert isinstance(engine.run((Submit(too_long),))[0], Refused)
        core = engine._llm.llm_engine.engine_core.engine_core
        monkeypatch.setattr(core.scheduler, "add_request", fail)
        with pytest.raises(ValueError, match="planted"):
            engine.run((Submit(Request(prompt=(5, 6), max_tokens=1)),))
