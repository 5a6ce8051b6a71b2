"""Public failures of vLLM's ROCm and XPU pipelines, put back. See docs/ci-failures.md.

Each test does the thing as it was mended, and as it was when it failed.
"""

import os
import sys
import types
from unittest import mock

import pytest

from determinism_kwargs import determinism_kwargs
from spec_decode_checks import assert_logprobs_match
from testbed.batches import PROMPTS
from testbed.engine import NGRAM, tiny_engine_kwargs
from testbed.forcing import FORCED, TOKEN, engine, generate

pytestmark = [
    *(pytest.mark.engine, pytest.mark.interpreted, pytest.mark.slow, pytest.mark.isolated),
    pytest.mark.device_memory(gib=3),
]
on_rocm, on_xpu = pytest.mark.accelerator("rocm"), pytest.mark.accelerator("xpu")


@pytest.fixture
def boot(tiny_model, device_lease):
    def boot(*, spawned=False, **settings):
        return engine(tiny_model.target, device_lease, spawned=spawned, **settings)

    return boot


@on_rocm
def test_47077_a_patch_that_skips_the_forward_pass_is_lost(boot):
    from vllm.v1.worker.gpu_worker import Worker

    class Skipped(Exception):
        pass

    with mock.patch.object(Worker, "determine_available_memory", side_effect=Skipped):
        with pytest.raises(Skipped), boot():
            pass
        with boot(spawned=True) as llm:
            assert generate(llm, None)


@on_rocm
def test_29927_a_module_that_the_test_made_is_not_in_the_engines_process(boot, capfd):
    from testbed.force_token import ForceToken

    sys.modules["made_up"] = types.ModuleType("made_up")
    sys.modules["made_up"].ForceToken = ForceToken
    with boot(logits_processors=["made_up:ForceToken"]) as llm:
        assert generate(llm, {"force_token": TOKEN}) == [FORCED]
    with pytest.raises(RuntimeError), boot(spawned=True, logits_processors=["made_up:ForceToken"]):
        pass
    assert "No module named 'made_up'" in "".join(capfd.readouterr())


@on_rocm
def test_46930_an_example_forks_after_it_has_touched_the_runtime(tiny_model, capfd):
    import multiprocessing

    import torch
    from vllm import LLM

    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

    def exit_code_of_a_rank():
        arguments = {"args": [tiny_model.target], "kwargs": tiny_engine_kwargs()}
        (rank := multiprocessing.get_context("fork").Process(target=LLM, **arguments)).start()
        rank.join()
        return rank.exitcode

    assert exit_code_of_a_rank() == 0
    torch.cuda.get_device_properties(0)
    assert exit_code_of_a_rank() == 1
    assert "in forked subprocess" in capfd.readouterr().err


def greedy(boot, **settings):
    from vllm import SamplingParams

    with boot(dtype="bfloat16", enable_prefix_caching=False, **settings) as llm:
        params = SamplingParams(temperature=0, max_tokens=12, logprobs=5, ignore_eos=True)
        return llm.generate(PROMPTS, params)


@on_rocm
def test_35043_two_engines_are_compared_at_different_batch_sizes(boot):
    same = determinism_kwargs()
    assert_logprobs_match(greedy(boot, **same), greedy(boot, **same, max_num_batched_tokens=64))
    with pytest.raises(AssertionError):
        assert_logprobs_match(greedy(boot), greedy(boot, max_num_seqs=5))


@pytest.mark.accelerator("rocm", "xpu")
def test_41336_and_44427_verifying_rounds_otherwise_than_decoding(boot):
    def compare():
        settings = {"attention_backend": "TRITON_ATTN", "max_num_seqs": 1}
        speculating = greedy(boot, **settings, speculative_config=dict(NGRAM))
        assert_logprobs_match(greedy(boot, **settings), speculating)

    with pytest.raises(AssertionError):
        compare()
    os.environ["VLLM_BATCH_INVARIANT"] = "1"
    # It has read the variable already.
    sys.modules["vllm.v1.attention.ops.triton_unified_attention"].is_batch_invariant = True
    compare()


@on_rocm
def test_32201_a_reference_quantiser_takes_the_largest_float_from_torch():
    import torch
    from vllm.model_executor.layers.quantization.utils import fp8_utils, quant_utils
    from vllm.platforms import current_platform

    torch.manual_seed(0)
    x = torch.randn(4, 128, device="cuda")
    _, scales = fp8_utils.per_token_group_quant_fp8(x, 128)
    largest = x.abs().amax(1, keepdim=True)
    torch.testing.assert_close(scales, largest / quant_utils.get_fp8_min_max()[1])
    with pytest.raises(AssertionError):
        torch.testing.assert_close(scales, largest / torch.finfo(current_platform.fp8_dtype()).max)


@on_rocm
def test_44132_a_quantisation_is_missing_from_rocms_list(tiny_model):
    from vllm.config import ModelConfig
    from vllm.platforms import current_platform

    ModelConfig(tiny_model.target, quantization="fp8_per_block")
    current_platform.supported_quantization.remove("fp8_per_block")
    with pytest.raises(ValueError, match="not supported in rocm"):
        ModelConfig(tiny_model.target, quantization="fp8_per_block")


@on_rocm
def test_29916_a_test_names_flash_attention(boot):
    with boot(dtype="bfloat16", attention_backend="TRITON_ATTN") as llm:
        assert generate(llm, None)
    with (
        pytest.raises((ValueError, AssertionError, ImportError), match=r"FLASH_ATTN|[Ff]lash"),
        boot(dtype="bfloat16", attention_backend="FLASH_ATTN") as llm,
    ):
        generate(llm, None)


@on_rocm
def test_41100_a_test_calls_an_fp4_operation_that_rocm_does_not_build():
    import torch
    from vllm import _custom_ops

    from interpreted_vllm import UnsupportedError

    x, scale = torch.ones(128, 128, device="cuda").half(), torch.ones(1, device="cuda")
    _custom_ops.scaled_fp8_quant(x, scale)
    with pytest.raises((AssertionError, AttributeError)) as error:
        _custom_ops.scaled_fp4_quant(x, scale)
    assert not isinstance(error.value, UnsupportedError), "the test would skip"


@on_xpu
def test_45394_xpus_attention_wrapper_lacks_a_new_keyword(boot):
    import inspect

    from vllm.v1.attention.backends import flash_attn

    sound = flash_attn.flash_attn_varlen_func
    known = inspect.signature(sound).parameters
    before = inspect.Signature([known[n] for n in known if n not in ("dynamic_causal", "kwargs")])

    def older(*args, **kwargs):
        before.bind(*args, **kwargs)
        return sound(*args, **kwargs)

    with boot(dtype="bfloat16") as llm:
        assert generate(llm, None)
        flash_attn.flash_attn_varlen_func = older
        with pytest.raises(TypeError, match="dynamic_causal"):
            generate(llm, None)
