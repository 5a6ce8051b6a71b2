"""Triton's IR, written out, so that this needs no Triton. The engine tests have real kernels."""

import numpy as np
import pytest

from interpreted_vllm import UnsupportedError
from interpreted_vllm._ir.launch import Kernel
from interpreted_vllm._ir.translate import translate


def kernel(body, *result_types):
    text = f"""module {{
      tt.func public @k(%data: !tt.ptr<i32>, %n: i32) attributes {{noinline = false}} {{
        {body.strip()}
        tt.return
      }}
    }}"""
    return Kernel("k", translate(text, result_types))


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
    kernel(body, "i32", "i1", "!tt.ptr<i32>")((5, 1, 1), [data.ctypes.data, 3])
    assert data.tolist() == [0, 1, 2, -1, -1]


def test_an_update_that_all_programs_share_happens_once_for_each():
    body = "%0 = tt.atomic_rmw add, acq_rel, gpu, %data, %n : (!tt.ptr<i32>, i32) -> i32"
    data = np.zeros(1, np.int32)
    kernel(body, "i32")((2, 3, 4), [data.ctypes.data, 10])
    assert data.tolist() == [240]


def test_a_kernels_text_stays_text(capsys):
    body = r'tt.print " v1 \22); %n = { \\ \C3\A9: " {hex = false} : %n : i32'
    kernel(body)((1, 1, 1), [0, 7])
    assert capsys.readouterr().out == 'pid (0, 0, 0) v1 "); %n = { \\ é:  7\n'


def test_a_misaligned_pointer_is_an_error_as_on_a_device():
    with pytest.raises(ValueError, match="misaligned address: a pointer to i32 is off by 2"):
        kernel("ttg.barrier all")((1, 1, 1), [4098, 0])


@pytest.mark.parametrize(
    ("body", "result", "named"),
    [
        (
            '%0 = tt.elementwise_inline_asm "nop" %n : i32 -> i32',
            "i32",
            "tt.elementwise_inline_asm",
        ),
        ("%0 = tt.bitcast %n : i32 -> f8E5M2", "f8E5M2", "the type f8E5M2"),
        ('%0 = tt.extern_elementwise %n {symbol = "__nv_brev"} : (i32) -> i32', "i32", "__nv_brev"),
    ],
)
def test_what_it_cannot_run_is_refused_by_name(body, result, named):
    with pytest.raises(UnsupportedError, match=f"interpreted-vllm does not support .*{named}"):
        kernel(body, result)
