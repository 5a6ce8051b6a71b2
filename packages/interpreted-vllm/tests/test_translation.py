"""Triton's IR, written out, so that this needs no Triton. The engine tests have real kernels."""

import os
import signal
import threading

import ml_dtypes
import numpy as np
import pytest

from interpreted_vllm import UnsupportedError
from interpreted_vllm._kernels.allocations import Pointer
from interpreted_vllm._kernels.launch import Kernel
from interpreted_vllm._kernels.translate import translate
from interpreted_vllm._kernels.types import DTYPES


def launcher(text, types, resident=1):
    """Arrays are passed as pointers. Those in `exposed` may be reached by their raw addresses."""
    translated = Kernel("k", translate(text, types), resident, lambda key, make: make())

    def span(array):
        return array.ctypes.data, array.nbytes

    def launch(grid, arguments, exposed=()):
        def lookup(address):
            return next((span(x) for x in exposed if 0 <= address - x.ctypes.data < x.nbytes), None)

        passed = [
            Pointer(x.ctypes.data, span(x), f"arg{n}") if isinstance(x, np.ndarray) else x
            for n, x in enumerate(arguments)
        ]
        translated.prepare(grid, passed, lookup)()

    return launch


def kernel(body, *result_types, resident=8):
    text = f"""module {{
      tt.func public @k(%data: !tt.ptr<i32>, %n: i32) attributes {{noinline = false}} {{
        {body.strip()}
        tt.return
      }}
    }}"""
    return launcher(text, result_types, resident)


def test_programs_that_return_early_write_nothing():
    body = """
        %0 = tt.get_program_id x : i32
        %1 = arith.cmpi sge, %0, %n : i32
        cf.cond_br %1, ^bb1, ^bb2
        ^bb1:  // pred: ^bb0
        tt.return
        ^bb2:  // pred: ^bb0
        %2 = tt.addptr %data, %0 : !tt.ptr<i32>, i32
        tt.store %2, %0 : !tt.ptr<i32>
    """
    data = np.full(5, -1, np.int32)
    kernel(body, "i32", "i1", "!tt.ptr<i32>")((5, 1, 1), [data, 3])
    assert data.tolist() == [0, 1, 2, -1, -1]


def test_an_update_that_all_programs_share_happens_once_for_each():
    body = "%0 = tt.atomic_rmw add, acq_rel, gpu, %data, %n : (!tt.ptr<i32>, i32) -> i32"
    data = np.zeros(1, np.int32)
    kernel(body, "i32")((2, 3, 4), [data, 10])
    assert data.tolist() == [240]


def test_a_kernels_text_stays_text(capsys):
    body = r'tt.print " v1 \22); %n = { \\ \C3\A9: " {hex = false} : %n : i32'
    kernel(body)((1, 1, 1), [Pointer(0), 7])
    assert capsys.readouterr().out == 'pid (0, 0, 0) v1 "); %n = { \\ é:  7\n'


def test_a_misaligned_pointer_is_an_error_as_on_a_device():
    with pytest.raises(ValueError, match="misaligned address: a pointer to i32 is off by 2"):
        kernel("ttg.barrier all")((1, 1, 1), [Pointer(4098), 0])


@pytest.mark.parametrize(
    ("body", "result", "named"),
    [
        (
            '%0 = tt.elementwise_inline_asm "brev.b32 $0, $1;" {packed_element = 1 : i32} %n',
            "i32",
            "the inline assembly 'brev.b32",
        ),
        ("%0 = tt.bitcast %n : i32 -> f8E4M3B11FNUZ", "f8E4M3B11FNUZ", "the type f8E4M3B11FNUZ"),
        ('%0 = tt.extern_elementwise %n {symbol = "__nv_j0f"} : (i32) -> i32', "i32", "__nv_j0f"),
    ],
)
def test_what_it_cannot_run_is_refused_by_name(body, result, named):
    with pytest.raises(UnsupportedError, match=f"interpreted-vllm does not support .*{named}"):
        kernel(body, result)


def mapped(operation, source, target, *inputs):
    """Apply one operation of %a, or of %a and %b, to each element. A program takes one."""
    names = "ab"[: len(inputs)]
    pointers = ", ".join(f"%{name}s: !tt.ptr<{source}>" for name in names)
    loads = "\n".join(f"%{n}p = tt.addptr %{n}s, %i\n%{n} = tt.load %{n}p" for n in names)
    text = f"""module {{
      tt.func public @k({pointers}, %out: !tt.ptr<{target}>) {{
        %i = tt.get_program_id x : i32
        {loads}
        %result = {operation}
        %at = tt.addptr %out, %i
        tt.store %at, %result
        tt.return
      }}
    }}"""
    types = ["i32", *[f"!tt.ptr<{source}>", source] * len(inputs), target, f"!tt.ptr<{target}>"]
    arrays = [
        *(np.array(x, DTYPES[source]) for x in inputs),
        np.empty(len(inputs[0]), DTYPES[target]),
    ]
    launcher(text, types)((len(inputs[0]), 1, 1), arrays)
    return arrays[-1]


def all_kinds_of_float():
    """Each exponent with ties, near ties and random mantissas, infinities and NaN among them."""
    high = np.arange(2**16, dtype=np.uint32)[:, None] << 16
    low = [0, 1, 0x0FFF, 0x1000, 0x7FFF, 0x8000, 0x8001, 0xFFFF]
    return (high | np.array(low, np.uint32)).ravel().view(np.float32)


NARROW = ["f16", "bf16", "f8E4M3FN", "f8E4M3FNUZ", "f8E5M2", "f8E5M2FNUZ"]


@pytest.mark.parametrize("element", NARROW)
@np.errstate(all="ignore")
def test_narrow_floats_round_to_even_and_those_of_8_bits_saturate(element):
    x, dtype = all_kinds_of_float(), DTYPES[element]
    largest = float(ml_dtypes.finfo(dtype).max) if dtype.itemsize == 1 else np.inf
    found, wanted = mapped("tt.fp_to_fp %a", "f32", element, x), x.clip(-largest, largest)
    bits, known = f"u{dtype.itemsize}", ~np.isnan(x)
    np.testing.assert_array_equal(found.view(bits)[known], wanted.astype(dtype).view(bits)[known])
    assert np.isnan(found[~known].astype(np.float32)).all()

    codes = np.arange(256**dtype.itemsize, dtype=bits).view(dtype)
    widened = mapped("tt.fp_to_fp %a", element, "f32", codes)
    np.testing.assert_array_equal(widened, codes.astype(np.float32))


@pytest.mark.parametrize("name", ["exp", "exp2", "log", "log2", "log1p"])
@np.errstate(all="ignore")
def test_the_quick_functions_are_within_one_step_of_the_truth(name):
    x = all_kinds_of_float()
    found = mapped(f"math.{name} %a", "f32", "f32", x)
    wanted = getattr(np, name)(x.astype(np.float64)).astype(np.float32)
    finite = np.isfinite(wanted)
    np.testing.assert_array_equal(found[~finite], wanted[~finite])
    np.testing.assert_array_max_ulp(found[finite], wanted[finite], 1)


SIGMOID = (
    r"{ .reg .f32 t;\0A mul.rn.f32 t, $1, 0fBFB8AA3B; // by -log2(e)\0A ex2.approx.ftz.f32 t, t; "
    "add.rn.f32 t, t, 0f3F800000; rcp.approx.ftz.f32 $0, t; }"
)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (SIGMOID, lambda x: 1 / (1 + np.exp(-x))),
        ("v_exp_f32 $0, $1", np.exp2),
        ("griddepcontrol.wait; // dummy $0", np.zeros_like),
    ],
)
def test_inline_assembly_that_is_plain_arithmetic(text, wanted):
    x = np.linspace(-5, 5, 11)
    operation = f'tt.elementwise_inline_asm "{text}" {{packed_element = 1 : i32}} %a'
    np.testing.assert_allclose(mapped(operation, "f32", "f32", x), wanted(x), rtol=1e-6)


LOWEST, HIGHEST = -(2**31), 2**31 - 1


def test_what_traps_or_is_undefined_on_a_processor_is_as_on_a_gpu():
    floats = [np.inf, 3e9, np.nan, -3e9]
    assert mapped("arith.fptosi %a", "f32", "i32", floats).tolist() == [HIGHEST, HIGHEST, 0, LOWEST]
    quotients = mapped("arith.divsi %a, %b", "i32", "i32", [-7, LOWEST, 1], [2, -1, 0])
    assert quotients[:2].tolist() == [-3, LOWEST]
    for shift, wanted in {"shli": 0, "shrui": 0, "shrsi": -1}.items():
        assert mapped(f"arith.{shift} %a, %b", "i32", "i32", [-8], [33]).tolist() == [wanted]


def barrier(resident):
    """Each program counts itself in, waits for %n to have done so, and then notes the count."""
    body = """
        %one = arith.constant 1 : i32
        %zero = arith.constant 0 : i32
        %0 = tt.atomic_rmw add, acq_rel, gpu, %data, %one
        scf.while : () -> () {
          %seen = tt.atomic_rmw add, acq_rel, gpu, %data, %zero
          %few = arith.cmpi slt, %seen, %n : i32
          scf.condition(%few)
        } do {
          scf.yield
        }
        %id = tt.get_program_id x : i32
        %count = tt.load %data
        %rest = tt.addptr %data, %one
        %own = tt.addptr %rest, %id
        tt.store %own, %count
    """
    types = [*["i32"] * 4, "i1", "i32", "i32", *["!tt.ptr<i32>"] * 2]
    return kernel(body, *types, resident=resident)


def test_no_program_passes_a_barrier_before_all_have_reached_it():
    data = np.zeros(301, np.int32)
    barrier(resident=300)((300, 1, 1), [data, 300])
    assert set(data) == {300}


def test_a_barrier_among_more_programs_than_fit_the_gpu_is_an_error():
    data = np.zeros(10, np.int32)
    with pytest.raises(
        RuntimeError, match=r"k would hang: 8 of its 9 programs .* runs 8 at a time"
    ):
        barrier(resident=8)((9, 1, 1), [data, 9])


def test_ctrl_c_ends_a_kernel_that_hangs():
    body = """
        %zero = arith.constant 0 : i32
        scf.for %i = %zero to %n step %zero : i32 {
          tt.store %data, %n
        }
    """
    hanging, data = kernel(body, "i32"), np.zeros(1, np.int32)

    def interrupt_once_it_runs():
        while not data[0]:
            pass
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt_once_it_runs, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        hanging((1, 1, 1), [data, 1])
    signal.signal(signal.SIGINT, previous)


def test_a_failed_assertion_names_the_kernel():
    body = """
        %id = tt.get_program_id x : i32
        %fits = arith.cmpi slt, %id, %n : i32
        tt.assert %fits, "too many" : i1
    """
    checked = kernel(body, "i32", "i1")
    checked((3, 1, 1), [Pointer(0), 3])
    with pytest.raises(RuntimeError, match="assert triggered in the kernel k: too many"):
        checked((4, 1, 1), [Pointer(0), 3])


def test_an_address_made_from_a_number_is_checked_too():
    body = """
        %address = tt.ptr_to_int %data : !tt.ptr<i32> -> i64
        %offset = arith.extsi %n : i32 to i64
        %sum = arith.addi %address, %offset : i64
        %pointer = tt.int_to_ptr %sum : i64 -> !tt.ptr<i32>
        tt.store %pointer, %n
    """
    store, data = kernel(body, *["i64"] * 3, "!tt.ptr<i32>"), np.zeros(3, np.int32)
    store((1, 1, 1), [data, 4])
    with pytest.raises(RuntimeError, match="misaligned address"):
        store((1, 1, 1), [data, 6])
    assert data.tolist() == [0, 4, 0]


def test_a_pointer_may_not_leave_its_argument_even_for_another():
    text = """module {
      tt.func public @k(%first: !tt.ptr<i32>, %second: !tt.ptr<i32>, %n: i32) {
        %at = tt.addptr %first, %n
        tt.store %at, %n
        tt.return
      }
    }"""
    store, both = launcher(text, ["!tt.ptr<i32>"]), np.zeros(8, np.int32)
    store((1, 1, 1), [both[2:4], both[4:], 1])
    for index in (-1, 2, 5):
        with pytest.raises(RuntimeError, match=f"stores .* element {index} of the argument arg0"):
            store((1, 1, 1), [both[2:4], both[4:], index])
    assert both.tolist() == [0, 0, 0, 1, 0, 0, 0, 0]
    # vLLM passes one cache, and the distances to the others.
    store((1, 1, 1), [both[2:4], both[4:], 5], exposed=[both[6:]])
    assert both[7] == 5


def test_a_table_of_raw_addresses_reaches_all_that_are_alive():
    text = """module {
      tt.func public @k(%table: !tt.ptr<i64>, %n: i32) {
        %lanes = tt.make_range {end = 4 : i32, start = 0 : i32}
        %tables = tt.splat %table
        %entries = tt.addptr %tables, %lanes
        %addresses = tt.load %entries
        %pointers = tt.int_to_ptr %addresses
        %ns = tt.splat %n
        tt.store %pointers, %ns
        tt.return
      }
    }"""
    elements = ["i32", "!tt.ptr<i64>", "!tt.ptr<i64>", "i64", "!tt.ptr<i32>", "i32"]
    store = launcher(text, [f"tensor<4x{element}>" for element in elements])
    targets = [np.zeros(1, np.int32) for _ in range(4)]
    table = np.array([target.ctypes.data for target in targets])
    store((1, 1, 1), [table, 7], exposed=targets)
    for freed in range(4):
        with pytest.raises(RuntimeError, match=f"illegal memory access.* at {table[freed]:#x}"):
            store((1, 1, 1), [table, 9], exposed=targets[:freed] + targets[freed + 1 :])
    assert np.concatenate(targets).tolist() == [7] * 4
