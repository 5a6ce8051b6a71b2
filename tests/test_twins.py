"""`interpreted-vllm tiny`, and its twins in transformers and in vLLM."""

import json
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

from testbed.agreement import logprob_gaps
from testbed.engine import GRAPHS
from testbed.forcing import engine
from testbed.twins import twin, with_drafter

pytestmark = [pytest.mark.engine, pytest.mark.interpreted]
on_one_lane = pytest.mark.accelerator("rocm")


@pytest.fixture
def tiny(tmp_path):
    """The command as a user's shell runs it: outside `run`."""

    def tiny(*arguments, **variables):
        env = os.environ | {"INTERPRETED_VLLM": "", "XDG_CACHE_HOME": str(tmp_path)} | variables
        command = [sys.executable, "-m", "interpreted_vllm", "tiny", *arguments]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    return tiny


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


@on_one_lane
def test_a_twin_is_cached_and_the_same_whatever_the_processor_offers(tiny, tmp_path):
    extras = ["--lora", "--drafter=dflash", "--drafter=eagle3"]
    [folder] = map(Path, tiny(*extras).stdout.splitlines())
    made = (folder / "model.safetensors").stat().st_mtime_ns
    assert tiny("llama", *extras[::-1]).stdout == f"{folder}\n"
    assert (folder / "model.safetensors").stat().st_mtime_ns == made
    tiny("-o", tmp_path / "plain", *extras, ATEN_CPU_CAPABILITY="default").check_returncode()
    assert contents(tmp_path / "plain") == contents(folder)
    assert {"lora/adapter_model.safetensors", "eagle3/config.json"} < contents(folder).keys()


@on_one_lane
def test_a_folder_that_holds_something_else_is_left_alone(tiny, tmp_path):
    (tmp_path / "config.json").write_text("mine")
    done = tiny("-o", tmp_path)
    assert (done.returncode, done.stdout, "holds something else" in done.stderr) == (2, "", True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@on_one_lane
@pytest.mark.isolated
def test_what_a_config_says_is_kept_or_refused_by_name(tmp_path):
    from interpreted_vllm._tiny.errors import TwinError
    from interpreted_vllm._tiny.folder import twin_folder

    def twin_of(**fields):
        (tmp_path / "config.json").write_text(json.dumps(fields))
        output = tmp_path / str(len(list(tmp_path.iterdir())))
        return json.loads((twin_folder(str(tmp_path), output) / "config.json").read_text())

    pattern = ["sliding_attention", "sliding_attention", "full_attention"]
    small = twin_of(model_type="gemma3_text", num_hidden_layers=27, layer_types=9 * pattern)
    assert (small["layer_types"], small["vocab_size"]) == (pattern, 509)
    for given, kept in {32: 4, 8: 2, 1: 1}.items():
        assert twin_of(model_type="llama", num_key_value_heads=given)["num_key_value_heads"] == kept
    for fields, named in (
        ({"model_type": "llama", "quantization_config": {"quant_method": "awq"}}, "'awq'"),
        ({"model_type": "llama", "num_attention_heads": "many"}, "num_attention_heads"),
        ({"model_type": "mamba", "time_step_rank": 10**7}, "time_step_rank=10000000"),
        ({"model_type": "vit"}, "'vit' generates no text"),
        ({"model_type": "nonesuch"}, "nonesuch"),
    ):
        with pytest.raises(TwinError, match=named):
            twin_of(**fields)


def answers(model, lease, adapter=None, **settings):
    """With graphs, to prompts that are chunked and share a prefix. Also the share accepted."""
    from vllm import SamplingParams

    prompts = [{"prompt_token_ids": list(range(20, end))} for end in (23, 60, 95, 170)]
    params = SamplingParams(temperature=0, max_tokens=24, logprobs=5, ignore_eos=True)
    settings |= GRAPHS | {"disable_log_stats": False, "max_num_batched_tokens": 64}
    with engine(model, lease, spawned=False, **settings) as llm:
        outputs = llm.generate(prompts, params, lora_request=adapter)
        outputs += llm.generate(prompts[-1:], params, lora_request=adapter)
        counts = {metric.name: getattr(metric, "value", None) for metric in llm.get_metrics()}
    assert outputs[-1].num_cached_tokens
    accepted, drafted = (
        counts.get(f"vllm:spec_decode_num_{n}_tokens") for n in ("accepted", "draft")
    )
    return outputs, drafted and accepted / drafted


# The median gap that each type's rounding stays under. A token may go to another expert.
MEDIAN_GAP = {"float16": 2**-8, "bfloat16": 2**-5, "fp8": 2**-3}


@pytest.mark.isolated
@pytest.mark.accelerator("cuda", "rocm")
@pytest.mark.device_memory(gib=3)
@pytest.mark.parametrize(
    ("model_type", "drafter", "precision", "weights", "cache"),
    [
        ("deepseek_v3", "mtp", "float16", None, "auto"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("qwen3_5_text", "mtp", "float16", None, "auto"),
                ("qwen3_next", "mtp", "bfloat16", None, "auto"),
                ("granitemoehybrid", "draft_model", "float16", None, "auto"),
                ("lfm2", None, "float16", None, "auto"),
                ("glm4_moe", "mtp", "float16", None, "auto"),
                ("gpt_oss", "eagle3", "bfloat16", None, "auto"),
                ("deepseek_v3", "mtp", "fp8", None, "fp8"),
                ("qwen3_moe", "dflash", "fp8", "blocks", "auto"),
                ("qwen3", "dspark", "fp8", "channels", "fp8"),
                ("qwen3", None, "fp8", "static", "auto"),
            ]
        ),
    ],
)
def test_vllm_agrees_with_transformers(
    device_lease, model_type, drafter, precision, weights, cache
):
    model, config = with_drafter(model_type, drafter or "ngram", weights)
    dtype = "bfloat16" if precision == "fp8" else precision
    settings = {"dtype": dtype, "kv_cache_dtype": cache, "speculative_config": drafter and config}
    outputs, accepted = answers(model, device_lease, **settings)
    # transformers does not read the first FP8 checkpoints' scales.
    gaps = logprob_gaps(twin(model_type) if weights == "static" else model, outputs)
    assert statistics.median(gaps) < MEDIAN_GAP[precision]
    assert statistics.quantiles(gaps, n=10)[-1] < 4 * MEDIAN_GAP[precision]
    assert not drafter or 0.1 < accepted < 0.95


def merge_the_adapter(model, folder):
    from safetensors.torch import load_file, save_file

    shutil.copytree(model, folder)
    weights = load_file(folder / "model.safetensors")
    factors = load_file(folder / "lora" / "adapter_model.safetensors")
    for name, weight in weights.items():
        stem = f"base_model.model.{name.removesuffix('.weight')}"
        if f"{stem}.lora_A.weight" in factors:
            down, up = (factors.pop(f"{stem}.lora_{side}.weight").float() for side in "AB")
            weights[name] = weight + up @ down
    assert not factors
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return str(folder)


@pytest.mark.slow
@pytest.mark.isolated
@pytest.mark.accelerator("cuda", "rocm")
@pytest.mark.device_memory(gib=3)
@pytest.mark.parametrize("model_type", ["llama", "qwen3_moe", "qwen3_5_text", "falcon_h1"])
def test_an_adapter_does_what_it_does_when_merged(device_lease, model_type, tmp_path):
    """MLA's does not: see bugs/vllm-0.36/mla_prefill_ignores_the_adapter.py."""
    from vllm.lora.request import LoRARequest

    model = twin(model_type, "--lora")
    settings = {"dtype": "float16", "enable_lora": True, "enable_lora_embedding_modules": True}
    outputs, _ = answers(model, device_lease, LoRARequest("own", 1, f"{model}/lora"), **settings)
    gaps = logprob_gaps(merge_the_adapter(model, tmp_path / "merged"), outputs)
    assert statistics.median(gaps) < MEDIAN_GAP["float16"]
    assert statistics.median(logprob_gaps(model, outputs)) > 10 * MEDIAN_GAP["float16"]


ON_TWO_GPUS = """
import json, sys
from types import SimpleNamespace
from test_twins import answers, logprob_gaps

if __name__ == "__main__":
    outputs, _ = answers(sys.argv[1], SimpleNamespace(vllm_kwargs={}), **json.loads(sys.argv[2]))
    print(max(logprob_gaps(sys.argv[1], outputs)))
"""


@pytest.mark.accelerator("rocm")
@pytest.mark.device_memory(gib=4)
@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"tensor_parallel_size": 2, "enable_expert_parallel": True}, id="experts"),
        pytest.param({"tensor_parallel_size": 2}, id="tensors", marks=pytest.mark.slow),
        pytest.param({"pipeline_parallel_size": 2}, id="pipeline", marks=pytest.mark.slow),
    ],
)
def test_two_gpus_give_what_transformers_gives(settings, tmp_path):
    """In float32, where rounding chooses no other expert. On CUDA that router needs CuTe DSL."""
    (script := tmp_path / "script.py").write_text(ON_TWO_GPUS)
    run = [sys.executable, "-m", "interpreted_vllm", "run", "--gpus=2", "--"]
    arguments = [twin("mixtral"), json.dumps(settings | {"dtype": "float32"})]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    printed = subprocess.check_output(
        [*run, sys.executable, script, *arguments], env=env, text=True
    )
    assert float(printed.splitlines()[-1]) < 1e-4
