"""Slips in vLLM that a GPU's memory or its driver punishes, each beside the sound code."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from testbed.engine import tiny_engine_kwargs
from testbed.vllm_source import module_with_a_slip

pytestmark = [pytest.mark.engine, pytest.mark.interpreted]

GUMBEL, LOGPROB = "v1/worker/gpu/sample/gumbel.py", "v1/worker/gpu/sample/logprob.py"


@pytest.mark.isolated
def test_slips_in_the_sampler(tmp_path):
    """They share one import of vLLM."""
    import torch

    torch.set_default_device(torch.accelerator.current_accelerator())
    for case in (a_mask_one_too_wide, a_row_left_unwritten, a_tensor_on_the_host, a_swapped_grid):
        case(torch, tmp_path)


def a_mask_one_too_wide(torch, folder):
    from vllm.v1.worker.gpu.sample import gumbel

    def halved(module):
        logits = torch.ones(3, 10)
        module.apply_temperature(logits, torch.arange(3), torch.full((3,), 2.0))
        return logits.unique().tolist()

    assert halved(gumbel) == [0.5]
    old = "block < vocab_size\n\n    logits = tl.load(logits_ptr + token_idx * logits_stride +"
    slipped = module_with_a_slip(folder, GUMBEL, old, old.replace("<", "<="))
    with pytest.raises(RuntimeError) as error:
        halved(slipped)
    text = Path(slipped.__file__).read_text()
    line = text[: text.index("block <= vocab_size")].count("\n") + 3
    said = str(error.value)
    assert f"_temperature_kernel at {slipped.__file__}:{line}, in program (2, 0, 0)" in said
    assert "element 30 of the argument logits_ptr" in said


def a_row_left_unwritten(torch, folder):
    from vllm.v1.worker.gpu.sample import logprob

    old = "_topk_log_softmax_kernel[(batch_size,)]"
    slipped = module_with_a_slip(folder, LOGPROB, old, old.replace("size,", "size - 1,"))
    logits, tokens = torch.randn(3, 10), torch.zeros(3, 1, dtype=torch.int64)
    # The sound call leaves the right values in memory that the next one may be given.
    for module, unwritten in ((logprob, False), (slipped, True)):
        is_nan = module.compute_token_logprobs(logits, tokens).isnan().flatten().tolist()
        assert is_nan == [False, False, unwritten]


def a_tensor_on_the_host(torch, folder):
    from vllm.v1.worker.gpu.sample import logprob

    old = "(logprob_token_ids, topk_indices)"
    slipped = module_with_a_slip(folder, LOGPROB, old, "(logprob_token_ids, topk_indices.cpu())")
    arguments = torch.randn(3, 10), 2, torch.zeros(3, dtype=torch.int64)
    assert logprob.compute_topk_scores(*arguments).logprobs.shape == (3, 3)
    with pytest.raises(RuntimeError, match="same device"):
        slipped.compute_topk_scores(*arguments)


def a_swapped_grid(torch, folder):
    from vllm.v1.worker.gpu.sample import gumbel

    if torch.version.xpu:  # its axes are all alike
        return
    old = "_temperature_kernel[(num_tokens, num_blocks)]"
    slipped = module_with_a_slip(
        folder, GUMBEL, old, "_temperature_kernel[(num_blocks, num_tokens)]"
    )
    arguments = torch.ones(70_000, 2), torch.zeros(70_000, dtype=torch.int32), torch.ones(1)
    gumbel.apply_temperature(*arguments)
    with pytest.raises(RuntimeError, match=r"invalid argument.* grid \(1, 70000, 1\)"):
        slipped.apply_temperature(*arguments)


def run_script(folder, text, **variables):
    (script := folder / "script.py").write_text(text)
    command = [sys.executable, script]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.device_memory(gib=3)
def test_a_small_device_sizes_the_cache_and_runs_out(tiny_model, tmp_path):
    settings = tiny_engine_kwargs(kv_cache_memory_bytes=None, max_num_batched_tokens=512)
    status, output = run_script(
        tmp_path,
        f"""
import gc, pytest, torch
from vllm import LLM
from vllm.v1.worker.gpu_worker import Worker

def share_in_use(utilization):
    llm = LLM({tiny_model.target!r}, **{settings!r} | {{"gpu_memory_utilization": utilization}})
    assert llm.generate("The with statement is")[0].outputs[0].token_ids
    free, total = torch.accelerator.get_memory_info()
    llm.llm_engine.engine_core.shutdown()
    del llm
    gc.collect()
    return 1 - free / total

assert 0.2 < share_in_use(0.4) < 0.4 < 0.6 < share_in_use(0.8) < 0.8
with pytest.raises(ValueError, match="No available memory for the cache blocks"):
    share_in_use(0.001)
# The slip: the cache gets the whole device, as if nothing else lay there.
Worker.determine_available_memory = lambda worker: worker.init_snapshot.total_memory
with pytest.raises(torch.OutOfMemoryError):
    share_in_use(0.4)
""",
        INTERPRETED_VLLM=f"{os.environ['INTERPRETED_VLLM']},gib=1",
        VLLM_ENABLE_V1_MULTIPROCESSING="0",
    )
    assert status == 0, output


@pytest.mark.accelerator("cuda")
@pytest.mark.device_memory(gib=3)
def test_an_engine_that_is_forked_after_the_device_was_used_fails(tiny_model, tmp_path):
    status, output = run_script(
        tmp_path,
        f"""
from unittest import mock
import pytest, torch
from vllm import LLM

def boot():
    LLM({tiny_model.target!r}, **{tiny_engine_kwargs()!r}).llm_engine.engine_core.shutdown()

boot()
torch.ones(1, device="cuda")
# The slip: vLLM does not notice, and so does not turn to spawn.
with mock.patch("vllm.utils.system_utils.cuda_is_initialized", lambda: False):
    with pytest.raises(RuntimeError, match="initialization failed"):
        boot()
""",
        VLLM_WORKER_MULTIPROC_METHOD="fork",
    )
    assert status == 0, output
    assert "Cannot re-initialize CUDA in forked subprocess" in output
