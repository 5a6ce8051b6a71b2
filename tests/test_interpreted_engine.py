"""Official vLLM on the emulated GPU: its own choices, its results, and slips in its code."""

import os
import subprocess
import sys

import pytest

from spec_decode_checks import check
from testbed.agreement import logprob_gaps
from testbed.engine import tiny_engine_kwargs
from testbed.forcing import engine
from testbed.vllm_source import its_own_tests, with_a_slip

pytestmark = [pytest.mark.engine, pytest.mark.interpreted]

PROMPTS = [list(range(40, 90)), [7, 8, 9]]
SHOW_PLATFORM = """
from vllm.platforms import current_platform as platform
print(type(platform).__module__, platform.device_type and platform.get_device_name())
"""


def largest_gap_to_transformers(model, lease, **overrides):
    from vllm import SamplingParams

    params = SamplingParams(max_tokens=20, logprobs=5, seed=0, ignore_eos=True)
    with engine(model, lease, spawned=False, max_num_batched_tokens=32, **overrides) as llm:
        outputs = llm.generate([{"prompt_token_ids": prompt} for prompt in PROMPTS], params)
    return max(logprob_gaps(model, outputs))


@pytest.mark.device_memory(gib=3)
def test_logprobs_are_those_of_transformers(tiny_model, device_lease):
    # Four steps of the grid on which logits between 8 and 16 lie.
    for dtype, bound in {"float32": 1e-4, "float16": 4 * 2**-7, "bfloat16": 4 * 2**-4}.items():
        assert largest_gap_to_transformers(tiny_model.target, device_lease, dtype=dtype) < bound


@pytest.mark.accelerator("cuda", "rocm")
@pytest.mark.device_memory(gib=3)
def test_a_script_written_for_a_gpu_runs_as_it_is(tiny_model, tmp_path, lane):
    """No main guard, no engine arguments, and a fork after torch has started its threads."""
    script = tmp_path / "script.py"
    script.write_text(f"""
import torch
from vllm import LLM
torch.randn(600, 600) @ torch.randn(600, 600)
llm = LLM({tiny_model.target!r})
assert llm.generate("The with statement is")[0].outputs[0].token_ids

def describe(worker):
    [[group]] = worker.model_runner.attn_groups
    weights = next(worker.get_model().parameters())
    return f"{{type(worker.worker).__module__}} {{weights.device}} {{group.backend.get_name()}}"

print(*llm.collective_rpc(describe))
""")
    of_the_lane = ("VLLM_WORKER_MULTIPROC_METHOD", "OMP_NUM_THREADS")
    env = {name: value for name, value in os.environ.items() if name not in of_the_lane}
    env |= {"OMP_WAIT_POLICY": "PASSIVE", "VLLM_ALLOW_INSECURE_SERIALIZATION": "1"}
    printed = subprocess.check_output([sys.executable, script], env=env, text=True, timeout=600)
    backend = {"rocm": "ROCM_ATTN", "cuda": "FLASH_ATTN"}[lane.accelerator]
    assert f"vllm.v1.worker.gpu_worker cuda:0 {backend}" in printed.splitlines()


@pytest.mark.accelerator("rocm")  # one lane is enough
@pytest.mark.parametrize(
    ("variable", "seen"),
    [
        ("gpu=mi355x", "rocm AMD Instinct MI355X"),
        ("gpu=h100", "cuda NVIDIA H100 80GB HBM3"),
        ("gpu=b60", "xpu Intel(R) Arc(TM) Pro B60 Graphics"),
        ("", "interface "),
    ],
)
def test_vllms_own_detection_finds_the_gpu_that_a_child_is_asked_for(variable, seen):
    env = os.environ | {"INTERPRETED_VLLM": variable, "PYTHONPATH": "/x", "VLLM_PLUGINS": ""}
    env |= {"VLLM_TARGET_DEVICE": "cpu"} if variable else {}
    printed = subprocess.check_output([sys.executable, "-c", SHOW_PLATFORM], env=env, text=True)
    assert printed.splitlines()[-1] == f"vllm.platforms.{seen}"


@pytest.mark.accelerator("rocm")
def test_vllms_own_test_sees_a_slip_in_a_branch_for_rocm(tmp_path):
    def run_its_test(env):
        test = "tests/v1/worker/test_utils.py::test_bind_and_copy_replayssm_cache_by_group"
        command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", test]
        options = {"cwd": its_own_tests(), "env": os.environ | env}
        return subprocess.run(command, capture_output=True, text=True, **options).stdout

    assert " 2 passed" in run_its_test({})
    slip = with_a_slip(tmp_path, "v1/worker/utils.py", "(raw_size + page_size - 1)", "raw_size")
    assert " 2 failed" in run_its_test(slip)


@pytest.mark.device_memory(gib=3)
def test_the_checks_see_a_slip_in_the_attention_kernel(tiny_model, device_lease, tmp_path):
    line = "query_abs_pos = context_len + query_pos[:, None]"
    slip = with_a_slip(
        tmp_path, "v1/attention/ops/triton_unified_attention.py", line, f"{line} + 1"
    )
    report = check(
        tiny_model.target,
        engine_kwargs=tiny_engine_kwargs(
            **device_lease.vllm_kwargs, attention_backend="TRITON_ATTN"
        ),
        candidate_env=slip,
        only=["greedy"],
        quick=True,
        shrink_minutes=0,
        log=tmp_path / "engines.log",
    )
    assert report.verdict == "broken"
    assert not any("crash" in finding.kind for finding in report.findings)


@pytest.mark.accelerator("cuda", "rocm")
@pytest.mark.device_memory(gib=3)
def test_a_test_whose_engine_needs_a_missing_operation_skips(tiny_model, pytester):
    pytester.makepyfile(f"""
        def test_it():
            from vllm import LLM
            LLM({tiny_model.target!r}, **{tiny_engine_kwargs()!r}, worker_cls="shuffling.Worker")
    """)
    pytester.makepyfile(
        shuffling="""
        import torch
        from vllm.v1.worker import gpu_worker

        class Worker(gpu_worker.Worker):
            def init_device(self):
                torch.ops._C.gptq_shuffle()
        """
    )
    result = pytester.runpytest_subprocess("-rs")
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["SKIPPED *support vLLM's compiled operation _C.gptq_shuffle*"])
