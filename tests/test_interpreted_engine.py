"""Official vLLM under interpreted-vllm: its results, settings, children and refusals."""

import os
import subprocess
import sys

import pytest

from interpreted_vllm import UnsupportedError
from testbed.engine import tiny_engine_kwargs
from testbed.forcing import engine
from testbed.random_models import random_model

pytestmark = [pytest.mark.engine, pytest.mark.interpreted]

PROMPTS = [list(range(40, 90)), [7, 8, 9]]
SHOW_PLATFORM = "from vllm.platforms import current_platform as p; print(type(p).__name__)"


def largest_gap_to_transformers(model, lease, **overrides):
    import torch
    from transformers import AutoModelForCausalLM
    from vllm import SamplingParams

    params = SamplingParams(max_tokens=20, logprobs=5, seed=0, ignore_eos=True)
    with engine(model, lease, spawned=False, max_num_batched_tokens=32, **overrides) as llm:
        outputs = llm.generate([{"prompt_token_ids": prompt} for prompt in PROMPTS], params)
    reference = AutoModelForCausalLM.from_pretrained(model, attn_implementation="eager")
    gaps = []
    for prompt, [answer] in zip(PROMPTS, (output.outputs for output in outputs), strict=True):
        logits = reference(torch.tensor([[*prompt, *answer.token_ids]])).logits[0]
        wanted = logits[len(prompt) - 1 : -1].log_softmax(-1).tolist()
        for row, entries in zip(wanted, answer.logprobs, strict=True):
            gaps += [abs(entry.logprob - row[token]) for token, entry in entries.items()]
    return max(gaps)


@pytest.mark.device_memory(gib=3)
def test_logprobs_are_those_of_transformers(tiny_model, device_lease):
    # Four steps of the grid on which logits between 8 and 16 lie.
    for dtype, bound in {"float32": 1e-4, "float16": 4 * 2**-7, "bfloat16": 4 * 2**-4}.items():
        assert largest_gap_to_transformers(tiny_model.target, device_lease, dtype=dtype) < bound


@pytest.mark.slow
@pytest.mark.device_memory(gib=3)
def test_other_architectures_agree_with_transformers(tiny_model, device_lease, tmp_path):
    # Capped scores go through the kernel, in layers with a window and in layers without.
    capped = {"sliding_window": 9, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 32}
    others = {"mistral": {"sliding_window": 9}, "gemma2": capped, "gpt2": {}}
    for model_type, settings in others.items():
        model = random_model(tmp_path, tiny_model.target, model_type, **settings)
        assert largest_gap_to_transformers(model, device_lease) < 1e-4


@pytest.mark.device_memory(gib=3)
def test_a_script_written_for_a_gpu_runs_as_it_is(tiny_model, tmp_path):
    """No main guard, no engine arguments, and a fork after torch has started its threads."""
    script = tmp_path / "script.py"
    script.write_text(f"""
import torch
from vllm import LLM
torch.randn(600, 600) @ torch.randn(600, 600)
llm = LLM({tiny_model.target!r})
config = llm.llm_engine.vllm_config
assert llm.generate("The with statement is")[0].outputs[0].token_ids
assert config.cache_config.block_size == config.cache_config.DEFAULT_BLOCK_SIZE
[runner] = llm.collective_rpc(lambda worker: type(worker.model_runner).__module__)
[threads] = llm.collective_rpc(lambda worker: torch.get_num_threads())
print(runner, config.scheduler_config.async_scheduling, threads == torch.get_num_threads())
""")
    of_the_lane = ("VLLM_WORKER_MULTIPROC_METHOD", "OMP_NUM_THREADS")
    env = {name: value for name, value in os.environ.items() if name not in of_the_lane}
    env |= {"OMP_WAIT_POLICY": "PASSIVE", "VLLM_ALLOW_INSECURE_SERIALIZATION": "1"}
    printed = subprocess.check_output([sys.executable, script], env=env, text=True, timeout=600)
    assert "vllm.v1.worker.gpu.model_runner True True" in printed.splitlines()


@pytest.mark.parametrize(
    ("variables", "platform"),
    [
        ({"PYTHONPATH": "/x", "VLLM_PLUGINS": "", "VLLM_TARGET_DEVICE": "cpu"}, "Interpreted"),
        ({"INTERPRETED_VLLM": ""}, "Unspecified"),
    ],
)
def test_a_child_is_interpreted_if_and_only_if_it_is_asked(variables, platform):
    command = [sys.executable, "-c", SHOW_PLATFORM]
    printed = subprocess.check_output(command, env=os.environ | variables, text=True)
    assert printed.splitlines()[-1] == f"{platform}Platform"


def test_the_entry_point_suffices_where_start_up_files_are_not_read():
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-S", "-c", SHOW_PLATFORM], env=env)
    assert printed.splitlines()[-1] == b"InterpretedPlatform"


@pytest.mark.device_memory(gib=3)
def test_what_it_cannot_run_is_refused_at_boot(tiny_model, monkeypatch, tmp_path):
    monkeypatch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
    from vllm import LLM

    def refused(named, model=tiny_model.target, **overrides):
        with pytest.raises(UnsupportedError, match=f"interpreted-vllm does not support {named}"):
            LLM(model, **tiny_engine_kwargs(**overrides))

    refused("tensor_parallel_size=2: set it to 1", tensor_parallel_size=2)
    refused("kv_cache_dtype='fp8'", kv_cache_dtype="fp8")
    refused("quantization='fp8", quantization="fp8", dtype="bfloat16")
    refused("the attention backend FLASH_ATTN", attention_backend="FLASH_ATTN")
    experts = random_model(tmp_path, tiny_model.target, "mixtral", num_local_experts=2)
    refused("the mixture of experts in MixtralForCausalLM", experts)
    with monkeypatch.context() as patch:
        patch.setenv("TRITON_INTERPRET", "1")
        refused("bfloat16 with TRITON_INTERPRET=1", dtype="bfloat16")
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    refused("VLLM_BATCH_INVARIANT=1")


@pytest.mark.isolated
def test_a_compiled_operation_is_refused_by_name():
    import torch
    from vllm import _custom_ops

    assert not hasattr(torch.ops._C, "rms_norm")
    with pytest.raises(UnsupportedError, match=r"support vLLM's compiled operation _C\.rms_norm"):
        _custom_ops.rms_norm(*[torch.ones(1)] * 3, 1e-6)
