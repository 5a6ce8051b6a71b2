"""Kernels on the emulated GPU, held to Triton's plain interpreter and to torch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from testbed.engine import NGRAM, draft_model

pytestmark = [pytest.mark.engine, pytest.mark.interpreted]


def both_ways(module, tmp_path, *arguments):
    """Run a program of the testbed as usual, and with TRITON_INTERPRET=1. Return its two files."""
    files = tmp_path / "fast", tmp_path / "plain"
    for plain, file in enumerate(files):
        command = [sys.executable, "-m", f"testbed.{module}", file, *arguments]
        env = os.environ | {"TRITON_INTERPRET": str(plain)}
        subprocess.run(command, cwd=Path(__file__).parent, env=env, check=True)
    return files


def test_the_language_means_what_it_does_in_the_plain_interpreter(tmp_path):
    import torch

    fast, plain = map(torch.load, both_ways("kernel_zoo", tmp_path))
    for name in ("integers", "atomics"):
        torch.testing.assert_close({name: fast[name]}, {name: plain[name]}, rtol=0, atol=0)
    torch.testing.assert_close(fast, plain, rtol=1e-5, atol=1e-5, equal_nan=True)


def test_the_language_means_what_it_did_on_a_real_gpu_also_while_lines_are_recorded(tmp_path):
    """The file is what `python -m testbed.kernel_zoo` wrote on an H200, with Triton 3.6.0."""
    import torch

    command = [sys.executable, "-m", "testbed.kernel_zoo", tmp_path / "zoo"]
    env = os.environ | {"INTERPRETED_VLLM_LINES": "1"}
    subprocess.run(command, cwd=Path(__file__).parent, env=env, check=True)
    emulated = torch.load(tmp_path / "zoo")
    real = torch.load(Path(__file__).with_name("testbed") / "kernel_zoo_h200.pt")
    del emulated["atomics"], real["atomics"]  # their order is the GPU's choice
    torch.testing.assert_close(emulated["integers"], real["integers"], rtol=0, atol=0)
    torch.testing.assert_close(emulated, real, rtol=1e-5, atol=1e-5, equal_nan=True)


@pytest.mark.device_memory(gib=2)
@pytest.mark.parametrize(
    "drafter", ["ngram", pytest.param("sampled-blocks", marks=pytest.mark.slow)]
)
def test_a_whole_engine_draws_the_same_tokens_in_the_plain_interpreter(
    tiny_model, tmp_path, drafter
):
    blocks = {"draft_sample_method": "probabilistic", "rejection_sample_method": "block"}
    config = NGRAM if drafter == "ngram" else draft_model(tiny_model) | blocks
    files = both_ways("sampled_outputs", tmp_path, tiny_model.target, json.dumps(config))
    fast, plain = (json.loads(file.read_text()) for file in files)
    assert len(plain) == 15
    assert fast == [{k: pytest.approx(v, abs=1e-4) for k, v in row.items()} for row in plain]


@pytest.mark.isolated
def test_bfloat16_rounds_as_in_torch():
    """Triton's own interpreter cannot be the judge: it holds bfloat16 as integers."""
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def kernel(wide, out, width: tl.constexpr):
        x = tl.load(wide + tl.arange(0, width))
        narrow = x.to(tl.bfloat16)
        tl.store(out + tl.arange(0, width), narrow * narrow + narrow)
        tl.store(out + width + tl.arange(0, width), x.to(tl.bfloat16, fp_downcast_rounding="rtz"))

    torch.set_default_device(torch.accelerator.current_accelerator())
    wide, out = torch.randn(256), torch.zeros(2, 256, dtype=torch.bfloat16)
    kernel[(1,)](wide, out, 256)
    narrow, cut = wide.bfloat16(), (wide.view(torch.int32) & -(2**16)).view(torch.float32)
    assert out.tolist() == [(narrow * narrow + narrow).tolist(), cut.tolist()]


@pytest.mark.isolated
@pytest.mark.accelerator("cuda", "rocm")
def test_vllms_top_k_kernel_passes_its_barrier_with_a_program_on_every_compute_unit():
    import torch
    import triton
    from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch
    from vllm.v1.sample.ops.topk_topp_triton import apply_top_k_top_p_triton

    launched = []
    triton.knobs.runtime.launch_enter_hook.add(lambda launch: launched.append(launch.get()["name"]))
    torch.manual_seed(0)
    torch.set_default_device("cuda")
    # Few kept tokens are found by one program, and many by all of them together.
    k = torch.tensor([1, 5, 300, 500, 511, 512] * 4, dtype=torch.int32)
    p = torch.tensor([1.0, 0.999, 0.9, 0.3]).repeat_interleave(6)
    logits = torch.randn(len(k), 512)
    wanted = apply_top_k_top_p_pytorch(logits.clone(), k, p)
    assert torch.equal(apply_top_k_top_p_triton(logits, k, p), wanted)
    assert "_filter_kernel" in launched


@pytest.mark.parametrize(("variable", "own"), [("1", "ran"), ("gpu=mi300x", "refused")])
def test_only_without_a_chosen_gpu_do_ones_own_kernels_take_cpu_tensors(tmp_path, variable, own):
    script = tmp_path / "script.py"
    script.write_text("""
import torch, triton, triton.language as tl

@triton.jit
def fill(out):
    tl.store(out, 7)

def outcome(out):
    try:
        fill[(1,)](out)
    except ValueError as error:
        return "refused" if "cpu tensor?" in str(error) else error
    return "ran" if out.item() == 7 else out

print(outcome(torch.zeros(1)), outcome(torch.zeros(1).pin_memory()), outcome(torch.zeros(1).cuda()))
""")
    env = os.environ | {"INTERPRETED_VLLM": variable}
    assert (
        subprocess.check_output([sys.executable, script], env=env, text=True) == f"{own} ran ran\n"
    )


@pytest.mark.isolated
def test_rows_of_a_product_that_are_alike_in_part():
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def kernel(a, b, c):
        batch, rows, columns = tl.arange(0, 2), tl.arange(0, 64), tl.arange(0, 16)
        tall = batch[:, None, None] * 1024 + rows[None, :, None] * 16 + columns
        square = batch[:, None, None] * 256 + columns[None, :, None] * 16 + columns
        left, right = tl.load(a + tall), tl.load(b + square)
        tl.store(c + tall, tl.dot(left, right, tl.load(c + tall), input_precision="ieee"))

    device = torch.accelerator.current_accelerator()
    a, b, c = (torch.ones(2, rows, 16, device=device) for rows in (64, 16, 64))
    a[0, 3], a[1, 40, 15], b[1], c[0, 31, 15] = 2, 3, 5, 7
    expected = a @ b + c
    kernel[(1,)](a, b, c)
    assert torch.equal(c, expected)


@pytest.mark.accelerator("rocm")
def test_with_compile_a_kernel_is_held_to_the_chips_shared_memory():
    """vLLM 0.34.0 launched this kernel on gfx950 as it does on CUDA."""
    as_on_cuda = json.dumps({"do_mlp": True, "kc": 256, "num_stages": 3})
    run = [sys.executable, "-m", "interpreted_vllm", "run", "--gpu=mi355x", "--compile", "--"]
    command = [*run, sys.executable, "-m", "testbed.xpress", "{}", as_on_cuda]
    *_, today, before = subprocess.check_output(
        command, cwd=Path(__file__).parent, text=True
    ).splitlines()
    assert today == "it fits"
    assert before.startswith("out of resource: shared memory")
    assert "Hardware limit: 163840" in before


@pytest.mark.slow
@pytest.mark.accelerator("cuda", "rocm")
def test_with_compile_autotuning_passes_over_what_does_not_fit(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({"DEPTH": depth}) for depth in (4096, 64)], key=[])
@triton.jit
def square(x, out, DEPTH: tl.constexpr):
    rows = tl.arange(0, 64)
    tile = tl.load(x + rows[:, None] * DEPTH + tl.arange(0, DEPTH))
    tl.store(out + rows[:, None] * 64 + rows, tl.dot(tile, tl.trans(tile)))

out = torch.empty(64, 64, device="cuda")
square[(1,)](torch.ones(64, 4096, device="cuda").half(), out)
print(out.unique().item())
""")
    for flags, depth in {"": 4096, ",compile": 64}.items():
        env = os.environ | {"INTERPRETED_VLLM": os.environ["INTERPRETED_VLLM"] + flags}
        assert float(subprocess.check_output([sys.executable, script], env=env)) == depth


def test_pytest_cov_shows_the_lines_of_a_kernel_that_ran(pytester):
    pytester.makepyfile(
        helpers="""
        import triton

        @triton.jit
        def doubled(x):
            if x > 100:
                x -= 100
            return 2 * x
        """,
        kernels="""
        import triton
        import triton.language as tl
        from helpers import doubled

        @triton.jit
        def kernel(values, count, NEGATES: tl.constexpr):
            x = tl.load(values)
            if NEGATES:
                x = -x
            for _ in range(count):
                x += 1
            if tl.program_id(0) == 1:
                return
            if x == 3:
                unused: tl.constexpr = 0
                tl.store(values, doubled(x))
            else:
                tl.store(values, 0)
        """,
        test_it="""
        import torch
        from kernels import kernel

        def test_it():
            values = torch.tensor([3], device=torch.accelerator.current_accelerator())
            kernel[(2,)](values, 0, False)
            assert values.item() == 6
        """,
    )
    result = pytester.runpytest_subprocess("--cov=kernels", "--cov=helpers", "--cov-report=json")
    result.assert_outcomes(passed=1)
    files = json.loads((pytester.path / "coverage.json").read_text())["files"]
    missing = {name: file["missing_lines"] for name, file in files.items()}
    assert missing == {"helpers.py": [6], "kernels.py": [9, 11, 18]}


@pytest.mark.isolated
def test_rows_are_left_out_only_where_nothing_needs_them():
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def kernel(data, wanted, out, use: tl.constexpr, n: tl.constexpr):
        rows = tl.arange(0, n)[:, None]
        places = rows * n + tl.arange(0, n)[None, :]
        mask, others = tl.load(wanted + rows) > 0, rows == n - 1
        x = tl.exp(tl.load(data + places))
        y = x * x
        if use == "rows":
            for _ in range(2):
                y = tl.dot(y / tl.sum(y, 1)[:, None], tl.load(data + places), y, "ieee").abs()
        elif use == "columns":
            y += tl.sum(y, 0)[None, :]
        elif use == "columns as rows":
            y += tl.sum(y, 0)[:, None]
        elif use == "transposed":
            y += y.T
        elif use == "right factor":
            y = tl.dot(y, y, input_precision="ieee")
        elif use == "two stores":
            tl.store(out + places, y, others)
        elif use == "either mask":
            mask |= others
        elif use == "loop":
            for _ in range(2):
                y = y * 2 + tl.max(y, 0)[None, :]
        elif use == "while":
            while tl.sum(y) < 1e5:
                y *= 2
        elif use == "moving mask":
            for step in range(2):
                moving = rows < 1 + step * n
                y *= 2
                tl.store(out + places, y, moving)
        if use != "moving mask":
            tl.store(out + places, y, mask)

    def expected(use, data, mask):
        y, last = data.exp() ** 2, torch.arange(32) == 31
        for _ in range(2 * (use == "rows")):
            y = ((y / y.sum(1, keepdim=True)) @ data + y).abs()
        for _ in range(2 * (use == "loop")):
            y = y * 2 + y.amax(0)
        while use == "while" and y.sum() < 1e5:
            y = y * 2
        mixed = {"columns": y + y.sum(0), "transposed": y + y.T, "right factor": y @ y}
        mixed["columns as rows"] = y + y.sum(0)[:, None]
        wider = {"two stores": mask | last, "either mask": mask | last, "moving mask": last | True}
        y = 4 * y if use == "moving mask" else mixed.get(use, y)
        return y * wider.get(use, mask)[:, None]

    torch.set_default_device(torch.accelerator.current_accelerator())
    torch.manual_seed(0)
    uses = "rows", "columns", "transposed", "right factor", "two stores", "either mask", "loop"
    for use in (*uses, "columns as rows", "while", "moving mask"):
        for wanted in ([], [0], [2, 7], [8], [3, 20], [31]):
            data, mask, out = torch.rand(32, 32), torch.zeros(32).bool(), torch.zeros(32, 32)
            mask[wanted] = True
            kernel[(1,)](data, mask.int(), out, use, 32)
            result, right = {use: out}, {use: expected(use, data, mask)}
            torch.testing.assert_close(result, right, rtol=1e-5, atol=1e-5)
