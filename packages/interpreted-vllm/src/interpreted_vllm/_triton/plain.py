"""For TRITON_INTERPRET=1: mend the places where Triton's own interpreter differs from a GPU."""

import ast
import functools
import math
import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter

from .._errors import unsupported

_NUMPYS = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt", "hypot"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "atan2"),
    *("floor", "ceil", "trunc", "rint", "pow", "fmod", "copysign", "isnan", "isinf"),
)
_LIBDEVICE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _NUMPYS},
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "fma": lambda x, y, z: x.astype(np.float64) * y + z,
    "rsqrt": lambda x: np.reciprocal(np.sqrt(x)),
    "round": lambda x: np.trunc(x.astype(np.float64) + np.copysign(0.5, x)),
    "popc": lambda x: np.bitwise_count(x.view(f"u{x.itemsize}")),
}
# What a warm-up gives. By it, vLLM sizes a grid with a barrier to one program.
_FILLS_A_COMPUTE_UNIT = SimpleNamespace(
    _init_handles=lambda: None, n_regs=255, n_spills=0, metadata=SimpleNamespace(shared=0)
)


@functools.cache
def install() -> None:
    # Left alone, each of these returns None.
    for name, stub in list(vars(libdevice).items()):
        if callable(stub) and not name.startswith("_"):
            known = _LIBDEVICE.get(name)
            setattr(libdevice, name, _on_tensors(known) if known else _refusal(name))

    interpreter.ASTTransformer.visit_For = _with_a_tensor_as_its_variable
    run = interpreter.InterpretedFunction.run

    def run_on_host_tensors(kernel: Any, *args: Any, warmup: bool, **kwargs: Any) -> Any:
        import torch

        if warmup:
            return _FILLS_A_COMPUTE_UNIT
        with torch._C.DisableTorchFunction():
            if any(getattr(x, "dtype", None) is torch.bfloat16 for x in (*args, *kwargs.values())):
                raise unsupported(
                    "bfloat16 with TRITON_INTERPRET=1, which does its arithmetic on the bits",
                    "use float32, or unset the variable",
                )
            return run(kernel, *args, warmup=False, **kwargs)

    interpreter.InterpretedFunction.run = run_on_host_tensors


def _with_a_tensor_as_its_variable(transformer: ast.NodeTransformer, loop: ast.For) -> ast.AST:
    """Only `static_range` counts in plain integers. The interpreter converts what is assigned."""
    if isinstance(loop.iter, ast.Call) and re.search(r"\brange$", ast.unparse(loop.iter.func)):
        loop.body.insert(0, ast.parse("{0} = {0}".format(ast.unparse(loop.target))).body[0])
    return transformer.generic_visit(loop)


def _on_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(first: Any, *others: Any) -> Any:
        rest = (interpreter.interpreter_semantic.to_tensor(x).handle.data for x in others)
        data = function(first.handle.data, *rest)
        dtype = tl.int1 if data.dtype == np.bool_ else first.dtype
        handle = interpreter.TensorHandle(data.astype(interpreter._get_np_dtype(dtype)), dtype)
        return tl.tensor(handle, tl.block_type(dtype, first.shape) if first.shape else dtype)

    return apply


def _refusal(name: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any) -> NoReturn:
        raise unsupported(f"the libdevice function {name}")

    return refuse
