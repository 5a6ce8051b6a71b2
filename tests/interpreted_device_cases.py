"""What torch does on a GPU, asked of the emulated one and, in a CUDA lane, of the real one.

test_interpreted_device.py runs these.
"""

import copy
import importlib.util
import io
import itertools
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
import triton.language as tl
from hypothesis import given, settings
from hypothesis import strategies as st

from interpreted_vllm import UnsupportedError
from spec_decode_checks._engines.emulation import failing_function

GPU = torch.device(torch.accelerator.current_accelerator().type, 0)
CPU = torch.device("cpu")
runtime = getattr(torch, GPU.type)
Graph = getattr(runtime, f"{GPU.type.upper()}Graph")
EMULATOR = os.environ.get("INTERPRETED_VLLM", "")
emulated_only = pytest.mark.skipif(not EMULATOR, reason="the emulator's own behaviour")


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
    assert values.topk(3).indices.sort().values.tolist() == 2 * [[0, 1, 50]]  # in any order
    assert torch.topk(values.cumsum(1), k=2, largest=False).indices.tolist() == 2 * [[0, 1]]


def test_a_method_that_the_program_has_wrapped(monkeypatch):
    """vLLM does so to find where it waits for the device."""
    for name in ("to", "cpu"):
        method = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda *args, method=method: method(*args))
    assert (torch.ones(1).to(GPU).device, ones(1).cpu().device) == (GPU, CPU)


def test_a_tracers_tensors_have_no_memory_to_poison():
    with torch._subclasses.FakeTensorMode():
        assert torch.empty(1000, device=GPU).shape == (1000,)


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
        (lambda: ones(2**21, 2**21), "out of memory"),
        (lambda: torch.randint(0, 9, (2**42,), device=GPU), "out of memory"),
        (lambda: ones(2).pin_memory(), "only dense CPU"),
        (lambda: torch.ones(1, device=f"{GPU.type}:1"), "invalid device ordinal"),
        (lambda: torch.rand(1, device=GPU, generator=torch.Generator()), "type for generator"),
        (
            lambda: torch.empty(runtime.mem_get_info()[0] + 1, dtype=torch.int8, device=GPU),
            "--memory" if EMULATOR else "out of memory",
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
        assert torch.accelerator.current_stream().stream_id == side.stream_id != outer.stream_id
        side.record_event(end)
    assert runtime.current_stream() == outer
    assert start.elapsed_time(end) > 0
    assert isinstance(start, torch.Event)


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


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.enable_grad])
@pytest.mark.parametrize(
    "compute",
    [
        lambda x: x.T.reshape(-1).to(torch.float16).contiguous(),
        lambda x: torch.add(x, 1, out=x.new_empty(0)),
        lambda x: torch.nn.functional.one_hot(x.argmax(1), 4),
        lambda x: torch.nn.functional.layer_norm(x, [4]).sort().values,
        lambda x: torch.view_as_complex(x.view(4, 2, 2)).conj() * 2,
        lambda x: torch.mm(x.half(), x.half(), out_dtype=torch.float32),
    ],
)
def test_a_replay_gives_what_a_call_does(compute, mode):
    x, graph = ones(4, 4), Graph()
    compute(x)
    with mode(), runtime.graph(graph):
        y = compute(x)
    x.copy_(torch.arange(16.0).cos().view(4, 4))
    graph.replay()
    assert y.tolist() == compute(x).tolist()


@pytest.mark.skipif(not torch.version.cuda, reason="seen on NVIDIA's GPUs")
def test_a_process_cannot_capture_its_first_matrix_product():
    program = """import torch
x = torch.ones(4, 4).cuda()
with torch.cuda.graph(torch.cuda.CUDAGraph()):
    x @ x"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, "cublasCreate" in done.stderr) == (1, True)


@emulated_only
def test_a_compiled_operation_is_one_step_and_may_leave_an_output_out():
    from interpreted_vllm._ops import all  # noqa: F401

    experts, graph = ones(2, 1, dtype=torch.int32), Graph()
    order, blocks, count = (ones(n, dtype=torch.int32) for n in (16, 4, 1))
    with runtime.graph(graph):
        torch.ops._moe_C.moe_align_block_size(experts, 2, 4, order, blocks, count, None)
    assert count.item() == 1
    graph.replay()
    assert count.item() == 4


def test_a_scalar_tensor_of_the_host_freezes_too():
    x, factor, graph = ones(1), torch.tensor(2.0), Graph()
    with runtime.graph(graph):
        y = x * factor
    factor.fill_(5)
    graph.replay()
    assert y.item() == 2


@pytest.mark.parametrize("by_a_kernel", [False, True])
@emulated_only
def test_a_graph_keeps_no_tensor_alive(by_a_kernel):
    x, out, graph = ones(1), ones(1), Graph()
    with runtime.graph(graph):
        copy_one[(1,)](out, x) if by_a_kernel else out.copy_(x)
    x.add_(1)
    graph.replay()
    assert out.item() == 2
    del x
    graph.replay()
    assert out.isnan().item()


def test_graphs_share_a_pool():
    x, pool, graphs = ones(1024), runtime.graph_pool_handle(), [Graph() for _ in range(5)]
    before = runtime.memory_allocated()
    for graph in graphs:
        with runtime.graph(graph, pool):
            x.copy_((x + 1) * 2 - x - 1)
    assert 0 < runtime.memory_allocated() - before <= 3 * x.nbytes
    for graph in graphs:
        graph.replay()
    assert x.unique().item() == 6


@triton.jit
def copy_one(out, source):
    tl.store(out, tl.load(source))


@triton.jit
def through_a_table(out, table):
    copy_one(out, tl.load(table).to(tl.pointer_type(tl.float32)))


@emulated_only
def test_a_raw_address_is_good_while_its_tensor_lives():
    out, source = ones(1), ones(1) * 7
    table = torch.tensor([source.data_ptr()], device=GPU)
    through_a_table[(1,)](out, table)
    assert out.item() == 7
    del source
    line = copy_one.fn.__code__.co_firstlineno + 2
    with pytest.raises(RuntimeError, match=rf"{__file__}:{line}, .* illegal memory access"):
        through_a_table[(1,)](out, table)


@pytest.mark.skipif("cpu-tensors" in EMULATOR, reason="kernels may reach the host's memory")
@emulated_only
def test_a_raw_address_of_the_host_is_good_only_if_it_is_pinned():
    out, plain, pinned = ones(1), torch.zeros(1), torch.zeros(1, pin_memory=True)
    through_a_table[(1,)](out, torch.tensor([pinned.data_ptr()], device=GPU))
    with pytest.raises(RuntimeError, match="illegal memory access"):
        through_a_table[(1,)](out, torch.tensor([plain.data_ptr()], device=GPU))


@pytest.mark.parametrize("size", [3, 2**28])
@emulated_only
def test_empty_memory_holds_nothing_that_could_pass_for_a_result(size):
    import psutil

    resident = psutil.Process().memory_info().rss
    first, second = torch.empty(size, device=GPU), ones(1).new_empty(size, dtype=torch.int32)
    first[1] = 0
    assert first[[0, 1, -1]].isnan().tolist() == [True, False, True]
    assert second[[0, -1]].min() > 2**30
    assert torch.empty_like(first)[1].isnan()
    assert psutil.Process().memory_info().rss - resident < 2**28


@pytest.mark.parametrize(
    "product", [torch.nn.functional.linear, lambda x, weight: torch.mm(x, weight.T)]
)
@emulated_only
def test_a_rows_product_depends_on_the_size_of_its_batch_and_on_nothing_else(product):
    torch.manual_seed(0)
    x, weight, graph = torch.randn(64, 256, device=GPU), torch.randn(48, 256, device=GPU), Graph()
    among = {rows: product(x[:rows], weight)[0].tolist() for rows in (16, 32, 64)}
    assert among[16] != among[32] != among[64] == pytest.approx(among[16], abs=1e-4)
    with runtime.graph(graph):
        captured = product(x, weight)
    x[1:] *= 3
    graph.replay()
    assert captured[0].tolist() == among[64]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_products_are_those_of_the_host(dtype):
    torch.manual_seed(0)
    operands = [torch.randint(-3, 4, (2, 5, 5)).to(dtype) for _ in range(3)]
    for product in (
        lambda a, b, c: torch.baddbmm(c, a, b, beta=2, alpha=3),
        lambda a, b, c: torch.addmm(c[0] * torch.nan, a[0], b[0], beta=0),
        lambda a, b, c: torch.mm(a[0], b[0], out=c.new_empty(0)),
        lambda a, b, c: torch.nn.functional.linear(a, b[0], c[0, 0]),
        lambda a, b, c: torch.nn.functional.linear(a[0], b[0], c[0, 0]),
        lambda a, b, c: torch.einsum("bij,bkj->bik", a, b) + a @ b[0, 0, :, None],
    ):
        assert product(*(x.to(GPU) for x in operands)).tolist() == product(*operands).tolist()


@pytest.mark.parametrize(("default", "is_cut"), [("", True), ("ieee", False)])
def test_a_dot_in_float32_is_cut_to_tf32(default, is_cut, monkeypatch):
    @triton.jit
    def square(x):
        at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)
        tl.store(x + at, tl.dot(tl.load(x + at), tl.load(x + at)))

    monkeypatch.setenv("TRITON_F32_DEFAULT", default)
    x = torch.eye(16, device=GPU) * (1 + 2**-11 + 2**-12)
    exact = (x * x)[0, 0].item()
    square[(1,)](x)
    has_tf32 = "MI355X" not in runtime.get_device_name()
    assert x[0, 0].item() == (1 if is_cut and has_tf32 else exact)


def test_a_kernel_of_ones_own_takes_the_place_of_torchs_on_the_device():
    library = torch.library.Library("aten", "IMPL")
    library.impl("aten::_log_softmax", lambda x, *_: x + 7, GPU.type.upper())
    assert (ones(1).log_softmax(0).item(), torch.ones(1).log_softmax(0).item()) == (8, 0)
    del library
    assert ones(1).log_softmax(0).item() == 0


@triton.jit
def winding(out, plans, tally, first, WIDTH: tl.constexpr):
    """Its loops, branches and masks all depend on the program's own plan."""
    place = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0)
    number = first + place + tl.program_id(0)
    start, stop, step = (
        tl.load(plans + 3 * number),
        tl.load(plans + 3 * number + 1),
        tl.load(plans + 3 * number + 2),
    )
    if start == stop:
        return
    lanes = tl.arange(0, WIDTH)
    state = lanes.to(tl.float32)
    for index in range(start, stop, step):
        state = tl.where(lanes < index, state * 1.1, state + tl.sum(state) / 97)
    while stop > 0:
        state = tl.cumsum(state) / 3 if stop % 2 else tl.sqrt(state)
        stop = stop // 2
    tl.store(out + number * WIDTH + lanes, state, mask=lanes >= start)
    tl.atomic_add(tally, (state * 1e6).to(tl.int32).sum())


PLANS = st.tuples(st.integers(-9, 20), st.integers(-9, 20), st.integers(1, 5))


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.tuples(*[st.integers(1, 3)] * 3), st.data())
def test_a_programs_result_does_not_depend_on_how_programs_are_grouped(grid, data):
    count = math.prod(grid)
    plans = torch.tensor(data.draw(st.lists(PLANS, min_size=count, max_size=count)), device=GPU)
    cuts = sorted(data.draw(st.sets(st.integers(0, count))) | {0, count})
    in_groups = data.draw(st.permutations([(a, (b - a,)) for a, b in itertools.pairwise(cuts)]))

    def result(launches):
        out, tally = ones(count, 16), ones(1, dtype=torch.int32)
        for first, shape in launches:
            winding[shape](out, plans.int(), tally, first, 16)
        return out.view(torch.int32).tolist(), tally.item()

    assert result([(0, grid)]) == result(in_groups) == result([(n, (1,)) for n in range(count)])


WAITS = [
    torch.Tensor.item,
    torch.Tensor.tolist,
    torch.Tensor.cpu,
    torch.nonzero,
    lambda x: x[x > 0],
    bool,
    lambda x: torch.ones(1).to(GPU),
]


@pytest.mark.parametrize("wait", WAITS)
def test_waiting_for_the_device_can_be_forbidden(wait):
    x = ones(1)
    if EMULATOR:  # a real GPU's process does not recover from a failed capture
        with pytest.raises(RuntimeError, match="is capturing"), runtime.graph(Graph()):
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


@emulated_only
def test_torch_compile_runs_the_function_as_it_is_and_so_refuses_a_backend_of_ones_own():
    assert torch.compile(torch.neg)(ones(1)).tolist() == [-1]
    with pytest.raises(UnsupportedError, match="backend of one's own"):
        torch.compile(torch.neg, backend=lambda graph, inputs: graph)


def fails_in_a_forked_child(action):
    if (child := os.fork()) == 0:
        try:
            action()
        except RuntimeError as error:
            os._exit(any(text in str(error) for text in ("in forked subp", "initialization error")))
        finally:
            os._exit(0)
    return bool(os.waitpid(child, 0)[1])


@pytest.mark.parametrize("use", [lambda x: ones(1), torch.neg, lambda x: add[(1,)](x, 1)])
def test_a_child_that_is_forked_after_the_device_was_used_cannot_use_it(use):
    inherited = ones(1)
    assert fails_in_a_forked_child(lambda: use(inherited))
    assert not fails_in_a_forked_child(lambda: torch.ones(1).neg())


@pytest.mark.skipif(GPU.type == "xpu", reason="the variable is CUDA's and ROCm's")
@pytest.mark.parametrize(("by_nvml", "status"), [("1", 0), ("0", 1)])
def test_asking_for_the_device_is_a_use_too(by_nvml, status):
    program = """import os, torch
assert torch.cuda.is_available() and not torch.cuda.is_initialized()
if os.fork():
    os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
torch.ones(1).cuda()"""
    env = os.environ | {"PYTORCH_NVML_BASED_CUDA_CHECK": by_nvml}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert (done.returncode, "in forked subprocess" in done.stderr) == (status, bool(status))


def test_a_mask_hides_the_device():
    mask = {"ZE_AFFINITY_MASK": "1", "CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", "import torch; print(torch.accelerator.is_available())"]
    assert subprocess.check_output(command, env=os.environ | mask) == b"False\n"


@emulated_only
def test_a_process_works_on_one_of_several_gpus():
    program = """import torch
gpus = torch.get_device_module()
gpus.set_device(1)
ones = torch.ones(1, device=torch.accelerator.current_accelerator())
print(gpus.device_count(), ones.device.index, gpus.get_device_properties(1).uuid[:8])
ones.to(0)"""
    mask = "ZE_AFFINITY_MASK" if GPU.type == "xpu" else "CUDA_VISIBLE_DEVICES"
    env = os.environ | {"INTERPRETED_VLLM": f"{EMULATOR},gpus=3"}
    done = subprocess.run(
        [sys.executable, "-c", program], env=env | {mask: "0,2,7,1"}, capture_output=True, text=True
    )
    assert done.stdout == "2 1 00000002\n"
    assert "does not support tensors on two GPUs in one process" in done.stderr


@emulated_only
def test_only_the_gpus_own_libraries_are_refused_by_name():
    assert importlib.util.find_spec("aiter") is None
    with pytest.raises(ModuleNotFoundError, match="aiter") as raised:
        importlib.import_module("aiter.ops")
    assert isinstance(raised.value, UnsupportedError) == bool(torch.version.hip)


@emulated_only
def test_a_compiled_operation_is_there_if_the_gpus_build_has_it():
    from interpreted_vllm._ops import all  # noqa: F401

    assert hasattr(torch.ops._C, "marlin_gemm") == bool(torch.version.cuda)
    assert hasattr(torch.ops._rocm_C, "wvSplitK") == bool(torch.version.hip)
    with pytest.raises(UnsupportedError, match=r"compiled operation _C\.of_a_later_release"):
        torch.ops._C.of_a_later_release()
    with pytest.raises(RuntimeError, match="input must be on the GPU"):
        torch.ops._C.silu_and_mul(ones(1, 8), torch.ones(1, 16))


@emulated_only
def test_a_crash_is_named_as_if_the_emulator_had_no_frames():
    def gathers():
        ones(2).gather(0, ones(1, dtype=torch.long) + 5)

    for name, function in {
        "gathers": gathers,
        "forward": lambda: torch.nn.Linear(2, 2, device=GPU)(ones(3)),
        "embedding": lambda: torch.nn.functional.embedding(ones(1), ones(2, 2)),
    }.items():
        with pytest.raises(RuntimeError) as caught:
            function()
        assert failing_function(caught.value) == name


RECEIVED_LATE = """
import multiprocessing, sys, time, torch, torch.distributed as dist

def take_part(rank):
    dist.init_process_group(init_method=f"file://{sys.argv[2]}", rank=rank, world_size=2)
    tensor = torch.zeros(1, device=sys.argv[1])
    if rank:
        assert sent.wait(60), "the sender waits for its receiver"
        time.sleep(0.5)  # the sender is on its way out
    for _ in range(4):
        dist.broadcast(tensor.add_(10 if rank else 1), src=0)
        print(tensor.item(), flush=True) if rank else None
    sent.set()

forking = multiprocessing.get_context("fork")
sent = forking.Event()
for rank in range(2):
    forking.Process(target=take_part, args=(rank,)).start()
"""


@emulated_only
def test_a_broadcast_can_be_received_later(tmp_path):
    command = [sys.executable, "-c", RECEIVED_LATE, GPU.type, tmp_path / "store"]
    assert subprocess.check_output(command, text=True).split()[-4:] == ["1.0", "2.0", "3.0", "4.0"]
