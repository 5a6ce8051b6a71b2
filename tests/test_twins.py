"""`interpreted-vllm tiny`, and its twins in transformers and in vLLM."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

from testbed.agreement import logprob_gaps
from testbed.engine import GRAPHS
from testbed.forcing import engine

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


@on_one_lane
def test_a_twin_is_cached_and_the_same_whatever_the_processor_offers(tiny, tmp_path):
    [folder] = map(Path, tiny().stdout.splitlines())
    made = (folder / "model.safetensors").stat().st_mtime_ns
    assert tiny("llama").stdout == f"{folder}\n"
    assert (folder / "model.safetensors").stat().st_mtime_ns == made
    tiny("-o", tmp_path / "plain", ATEN_CPU_CAPABILITY="default").check_returncode()
    assert {file.name: file.read_bytes() for file in (tmp_path / "plain").iterdir()} == {
        file.name: file.read_bytes() for file in folder.iterdir()
    }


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
    twin = twin_of(model_type="gemma3_text", num_hidden_layers=27, layer_types=9 * pattern)
    assert (twin["layer_types"], twin["vocab_size"]) == (pattern, 509)
    for given, kept in {32: 4, 8: 2, 1: 1}.items():
        assert twin_of(model_type="llama", num_key_value_heads=given)["num_key_value_heads"] == kept
    for fields, named in (
        ({"model_type": "llama", "quantization_config": {"bits": 4}}, "quantization_config"),
        ({"model_type": "mamba", "time_step_rank": 10**7}, "time_step_rank=10000000"),
        ({"model_type": "vit"}, "'vit' generates no text"),
        ({"model_type": "nonesuch"}, "nonesuch"),
    ):
        with pytest.raises(TwinError, match=named):
            twin_of(**fields)


@pytest.mark.slow
@pytest.mark.isolated
@pytest.mark.device_memory(gib=3)
@pytest.mark.parametrize(
    ("model", "dtype", "has_mtp"),
    [
        pytest.param(*case, marks=pytest.mark.accelerator(*accelerators))
        for *case, accelerators in [
            ("llama", "float32", False, ("cuda", "rocm")),
            ("gpt_oss", "float32", False, ("cuda", "rocm")),
            # On the H100, these routers need a hidden library in float32.
            ("qwen3_moe", "float32", False, ("rocm",)),
            ("granitemoehybrid", "float32", False, ("rocm",)),
            ("lfm2_moe", "float32", False, ("rocm",)),
            # These refuse float32. On ROCm, MLA's prefill needs a hidden library.
            ("deepseek_v3", "float16", True, ("cuda",)),
            ("qwen3_5_text", "float16", True, ("cuda", "rocm")),
            ("qwen3_next", "float16", True, ("cuda", "rocm")),
        ]
    ],
)
def test_vllm_with_graphs_agrees_with_transformers(tiny, device_lease, model, dtype, has_mtp):
    from vllm import SamplingParams

    folder = tiny(model).stdout.strip()
    settings = GRAPHS | {"dtype": dtype, "disable_log_stats": False}
    if has_mtp:
        settings["speculative_config"] = {"method": "mtp", "num_speculative_tokens": 2}
    prompts = [{"prompt_token_ids": list(range(20, end))} for end in (23, 60, 95)]
    params = SamplingParams(temperature=0, max_tokens=24, logprobs=5, ignore_eos=True)
    with engine(folder, device_lease, spawned=False, **settings) as llm:
        outputs = llm.generate(prompts, params)
        counts = {metric.name: getattr(metric, "value", None) for metric in llm.get_metrics()}
    gaps = logprob_gaps(folder, outputs)
    # In 16 bits a token may go to another expert, so there the mean is held to a step of the grid.
    assert max(gaps) < 1e-4 if dtype == "float32" else statistics.mean(gaps) < 2**-7
    if has_mtp:
        accepted, drafted = (
            counts[f"vllm:spec_decode_num_{n}_tokens"] for n in ("accepted", "draft")
        )
        assert 0.1 < accepted / drafted < 0.9
