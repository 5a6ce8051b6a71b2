"""What torch does on a GPU, asked of the emulated one. test_interpreted_device.py runs these."""

import copy
import io
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
import triton.language as tl

from interpreted_vllm import UnsupportedError

GPU = torch.device(torch.accelerator.current_accelerator().type, 0)
CPU = torch.device("cpu")
runtime = getattr(torch, GPU.type)
Graph = getattr(runtime, f"{GPU.type.upper()}Graph")


def ones(*shape, **options):
    return torch.ones(shape, device=GPU.type, **options)


def reloaded(tensor, **options):
    torch.save(tensor, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


@pytest.mark.parametrize(
    ("make", "place"),
    [
        (lambda: ones(2, 2)[1:].T.contiguous() * torch.tensor(2.0), GPU),
        (lambda: ones(3).max(0).indices, GPU),
        (lambda: ones(3)[torch.tensor([0, 2])], GPU),
        (lambda: torch.cat([ones(1)] * 20), GPU),
        (lambda: torch.zeros_like(ones(1)).new_empty(2), GPU),
        (lambda: torch.as_tensor([1], device=0), GPU),
        (lambda: torch.ones(1).type_as(ones(1)), GPU),
        (lambda: torch.nn.Linear(2, 2).to(GPU).half()(ones(2).half()), GPU),
        (lambda: copy.deepcopy(torch.nn.Linear(2, 2, device=GPU)).weight, GPU),
        (lambda: reloaded(torch.ones(1), map_location=GPU), GPU),
        (lambda: ThreadPoolExecutor().submit(lambda: ones(1) + 1).result(), GPU),
        (lambda: ones(1).to("cpu", torch.int32), CPU),
        (lambda: torch.ones(1).copy_(ones(1)), CPU),
        (lambda: torch.zeros_like(ones(1), device="cpu"), CPU),
        (lambda: torch.as_tensor(ones(1), device="cpu"), CPU),
        (lambda: torch.tensor([ones(), ones()]), CPU),
        (lambda: torch.arange(ones(dtype=torch.int64)), CPU),
        (lambda: ones(1).to("meta"), torch.device("meta")),
    ],
)
def test_a_result_lies_where_it_would_on_a_gpu(make, place):
    tensor = make()
    assert (tensor.device, getattr(tensor, f"is_{GPU.type}")) == (place, place == GPU)


def test_a_default_device():
    with torch.device(GPU):
        assert (torch.tensor([1]).device, torch.rand(1, device="cpu").device) == (GPU, CPU)
    torch.set_default_device(GPU.type)
    try:
        assert torch.randn(1).device == torch.get_default_device() == GPU
    finally:
        torch.set_default_device(None)
    assert torch.randn(1).device == CPU


@pytest.mark.parametrize(
    "move",
    [
        lambda host: host.to(GPU),
        lambda host: torch.as_tensor(host.numpy(), device=GPU),
        lambda host: host.pin_memory(),
    ],
)
def test_a_transfer_is_a_copy(move):
    host = torch.zeros(2)
    there = move(host).add_(1)
    there.cpu().to(GPU).add_(1)
    assert (host.tolist(), there.tolist(), host.device) == ([0, 0], [1, 1], CPU)


def test_of_equal_values_top_k_keeps_the_first():
    values = ones(2, 100)
    values[:, 50] = 2
    assert values.topk(3).indices.tolist() == 2 * [[50, 0, 1]]
    assert torch.topk(values.cumsum(1), k=2, largest=False).indices.tolist() == 2 * [[0, 1]]


def test_pinned_memory():
    assert torch.zeros(4, pin_memory=True)[1:].is_pinned()
    assert not torch.zeros(4, pin_memory=True).clone().is_pinned()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ones(2) + torch.ones(2), "same device"),
        (lambda: torch.cat([ones(2), torch.ones(2)]), "same device"),
        (lambda: torch.tensor(1.0).add_(ones()), "same device"),
        (lambda: ones(2, 2).half() @ torch.ones(2, 2).half(), "same device"),
        (lambda: ones(2, 2).half() @ ones(2, 2).bfloat16(), "same dtype"),
        (lambda: torch.ones(2)[ones(1, dtype=torch.int64)], "indices should be"),
        (lambda: ones(2).numpy(), "to numpy"),
        (lambda: ones(2).pin_memory(), "only dense CPU"),
        (lambda: torch.ones(1, device=f"{GPU.type}:1"), "invalid device ordinal"),
        (lambda: torch.rand(1, device=GPU, generator=torch.Generator()), "type for generator"),
        (
            lambda: torch.empty(runtime.mem_get_info()[0] + 1, dtype=torch.int8, device=GPU),
            "--memory",
        ),
    ],
)
def test_what_a_gpu_refuses_is_refused(mistake, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        mistake()


def test_memory_is_counted_while_a_view_lives_and_zeros_cost_the_host_nothing():
    import psutil

    before, resident = runtime.memory_allocated(), psutil.Process().memory_info().rss
    view = torch.zeros(2**30, dtype=torch.int8, device=GPU)[-2:]
    assert (runtime.memory_allocated() - before, view.tolist()) == (2**30, [0, 0])
    assert psutil.Process().memory_info().rss - resident < 2**28
    del view
    assert runtime.memory_allocated() == before < runtime.max_memory_allocated()


def test_the_device_has_its_own_random_numbers():
    def draws(*, after_one_on_the_device):
        torch.manual_seed(0)
        if after_one_on_the_device:
            torch.rand(3, device=GPU)
        return torch.rand(3).tolist(), torch.rand(3, device=GPU).tolist()

    on_the_host, on_the_device = draws(after_one_on_the_device=True)
    assert draws(after_one_on_the_device=True) == (on_the_host, on_the_device)
    assert draws(after_one_on_the_device=False)[0] == on_the_host
    assert draws(after_one_on_the_device=False)[1] != on_the_device


def test_a_generators_state_is_a_seed_and_an_offset():
    generator = torch.Generator(GPU).manual_seed(7)
    first = ones(3).exponential_(generator=generator)
    state, second = generator.get_state(), ones(3).exponential_(generator=generator)
    assert state.view(torch.int64).tolist() == [7, 4]
    generator.set_state(state)
    assert ones(3).exponential_(generator=generator).tolist() == second.tolist() != first.tolist()


def test_streams_and_events():
    outer, side = runtime.current_stream(), runtime.Stream()
    start, end = (runtime.Event(enable_timing=True) for _ in range(2))
    with runtime.stream(side):
        start.record()
        assert torch.accelerator.current_stream() == side != outer
        side.record_event(end)
    assert runtime.current_stream() == outer
    assert start.elapsed_time(end) > 0
    assert isinstance(torch.Event(), runtime.Event)


@triton.jit
def add(values, amount):
    tl.store(values, tl.load(values) + amount)


def test_a_graph_does_its_work_at_each_replay_with_the_host_values_of_its_capture():
    counter, amount, graph = ones(1), 10, Graph()
    with runtime.graph(graph):
        add[(1,)](counter, amount)
        doubled = counter.add_(1) * 2
    assert counter.item() == 1
    amount = 1000
    graph.replay()
    graph.replay()
    assert (counter.item(), doubled.item()) == (23, 46)


WAITS = [
    torch.Tensor.item,
    torch.Tensor.tolist,
    torch.Tensor.cpu,
    torch.nonzero,
    lambda x: x[x > 0],
]


@pytest.mark.parametrize("wait", WAITS)
def test_waiting_for_the_device_can_be_forbidden(wait):
    x = ones(1)
    with pytest.raises(RuntimeError, match="when stream is capturing"), runtime.graph(Graph()):
        wait(x)
    runtime.set_sync_debug_mode("error")
    try:
        x.to("cpu", non_blocking=True)
        with pytest.raises(RuntimeError, match="synchronizing"):
            wait(x)
    finally:
        runtime.set_sync_debug_mode(0)


def test_a_custom_operation_runs_the_kernel_for_its_tensors_device():
    library = torch.library.Library("cases", "DEF")
    library.define("where(Tensor x) -> str")
    library.impl("where", lambda x: f"first on {(x + 1).device}", GPU.type.upper())
    with pytest.raises(NotImplementedError, match="from the 'CPU' backend"):
        torch.ops.cases.where(torch.ones(1))
    library.impl("where", lambda x: f"second on {x.device}", "CPU")
    assert torch.ops.cases.where(ones(1)) == f"first on {GPU}"
    assert torch.ops.cases.where(torch.ones(1)) == "second on cpu"


def test_torch_compile_runs_the_function_as_it_is_and_so_refuses_a_backend_of_ones_own():
    assert torch.compile(torch.neg)(ones(1)).tolist() == [-1]
    with pytest.raises(UnsupportedError, match="backend of one's own"):
        torch.compile(torch.neg, backend=lambda graph, inputs: graph)


def test_a_child_that_is_forked_after_the_device_was_used_cannot_use_it():
    ones(1)
    with (
        multiprocessing.get_context("fork").Pool(1) as pool,
        pytest.raises(RuntimeError, match="in forked subprocess"),
    ):
        pool.apply(ones, [1])


def test_a_mask_hides_the_device():
    mask = {"ZE_AFFINITY_MASK": "1", "CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", "import torch; print(torch.accelerator.is_available())"]
    assert subprocess.check_output(command, env=os.environ | mask) == b"False\n"


def test_a_compiled_operation_is_there_if_the_gpus_build_has_it():
    from interpreted_vllm._ops import all  # noqa: F401

    assert hasattr(torch.ops._C, "marlin_gemm") == bool(torch.version.cuda)
    assert hasattr(torch.ops._rocm_C, "wvSplitK") == bool(torch.version.hip)
    with pytest.raises(UnsupportedError, match=r"compiled operation _C\.of_a_later_release"):
        torch.ops._C.of_a_later_release()
    with pytest.raises(RuntimeError, match="input must be on the GPU"):
        torch.ops._C.silu_and_mul(ones(1, 8), torch.ones(1, 16))
