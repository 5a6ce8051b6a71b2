"""Results depend on the batch as on a GPU, and what stops that there stops it here."""

import json
import subprocess
import sys

import pytest

from spec_decode_checks import check
from testbed.batches import logprobs
from testbed.engine import GRAPHS, NGRAM, tiny_engine_kwargs
from testbed.forcing import engine

pytestmark = [pytest.mark.engine, pytest.mark.interpreted, pytest.mark.device_memory(gib=3)]

BFLOAT16 = {"dtype": "bfloat16", "enable_prefix_caching": False}


@pytest.mark.isolated
def test_logprobs_change_with_the_batch_and_repeat_in_the_same_one(tiny_model, device_lease):
    with engine(tiny_model.target, device_lease, spawned=False, **BFLOAT16) as llm:
        assert (
            logprobs(llm, together=True)
            == logprobs(llm, together=True)
            != logprobs(llm, together=False)
        )


@pytest.mark.isolated
def test_vllms_invariant_kernels_remove_that(tiny_model, device_lease, monkeypatch, lane):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    import torch
    import triton
    from vllm.model_executor.determinism import batch_invariant
    from vllm.model_executor.layers import linear

    launched = set()
    triton.knobs.runtime.launch_enter_hook.add(lambda launch: launched.add(launch.get()["name"]))
    with engine(tiny_model.target, device_lease, spawned=False, **BFLOAT16, **GRAPHS) as llm:
        assert logprobs(llm, together=True) == logprobs(llm, together=False)
    assert any(name.startswith("matmul_kernel") for name in launched)
    if lane.accelerator == "rocm":
        # The slip: products are left to the vendor's library.
        batch_invariant._batch_invariant_LIB = None
        linear.linear_batch_invariant = torch.nn.functional.linear
        with engine(tiny_model.target, device_lease, spawned=False, **BFLOAT16) as llm:
            assert logprobs(llm, together=True) != logprobs(llm, together=False)


@pytest.mark.slow
@pytest.mark.accelerator("rocm")
def test_the_probe_finds_a_cure_and_the_checks_see_only_noise(tiny_model, device_lease, tmp_path):
    kwargs, file = tiny_engine_kwargs(**device_lease.vllm_kwargs, **BFLOAT16), tmp_path / "probe"
    options = ["--engine-kwargs", json.dumps(kwargs), "--json", file]
    command = [sys.executable, "-m", "determinism_kwargs", "probe", tiny_model.target, *options]
    subprocess.run(command, check=True)
    found = json.loads(file.read_text())
    assert found["trials"][0]["gaps"]["batch"] > 0.01
    assert (found["status"], found["kwargs"]["max_num_seqs"]) == ("found", 1)

    options = {"quick": True, "skip": ["one-token-prompts"], "log": tmp_path / "engines.log"}
    check(tiny_model.target, NGRAM, engine_kwargs=kwargs, **options).assert_lossless()
