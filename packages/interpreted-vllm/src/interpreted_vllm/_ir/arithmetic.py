"""Operations that NumPy has no single function for."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .types import DTYPES, Array, whole

_UNSIGNED = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}


def constant(text: str, element: str, rank: int) -> Array:
    dtype = DTYPES[element]
    if text.startswith("0x"):
        value = np.array(int(text, 16), _UNSIGNED[dtype.itemsize]).view(dtype)
    elif element == "i1":
        value = np.array(text == "true")
    else:
        value = np.array(int(text) if element.startswith("i") else float(text)).astype(dtype)
    return value.reshape((1,) * (rank + 1))


def unsigned(x: Array) -> Array:
    return x.view(_UNSIGNED[x.itemsize])


def signed(x: Array) -> Array:
    """Read with a sign, a one-bit integer is 0 or -1."""
    return -x.view(np.int8) if x.dtype == np.bool_ else x


def divide_toward_zero(x: Array, y: Array) -> Array:
    quotient: Array = (x - np.fmod(x, y)) // y
    return quotient


def high_half_of_product(x: Array, y: Array) -> Array:
    wide = object if x.itemsize == 8 else np.uint64
    product: Array = unsigned(x).astype(wide) * unsigned(y).astype(wide)
    return (product >> 8 * x.itemsize).astype(_UNSIGNED[x.itemsize]).view(x.dtype)


def fused_multiply_add(x: Array, y: Array, z: Array) -> Array:
    exact: Array = x.astype(np.float64) * y.astype(np.float64) + z.astype(np.float64)
    return exact.astype(x.dtype)


def toward_zero(x: Array, dtype: np.dtype[Any]) -> Array:
    """Narrow a float without rounding up. The next smaller magnitude is one bit pattern below."""
    nearest = x.astype(dtype)
    overshot = np.abs(nearest.astype(x.dtype)) > np.abs(x)
    narrowed: Array = (unsigned(nearest) - overshot).view(dtype)
    return narrowed


def dot(a: Array, a_shape: tuple[int, ...], b: Array, b_shape: tuple[int, ...], c: Array) -> Array:
    """Always in full precision: TF32 is a device's rounding."""
    wide = np.float32 if c.itemsize < 4 else c.dtype
    product: Array = whole(a, a_shape).astype(wide) @ whole(b, b_shape).astype(wide)
    return (product + c).astype(c.dtype)


def side_by_side(join: Callable[..., Array], shape: tuple[int, ...], x: Array, y: Array) -> Array:
    return join(np.broadcast_arrays(whole(x, shape), whole(y, shape)), axis=-1)


def histogram(values: Array, shape: tuple[int, ...], bins: int, mask: Array | None = None) -> Array:
    hits = whole(values, shape)[..., None] == np.arange(bins)
    counts: Array = (hits if mask is None else hits & mask[..., None]).sum(axis=1, dtype=np.int32)
    return counts


def show(prefix: str, program_ids: tuple[Array, ...], *values: Array) -> None:
    for row in range(max(map(len, program_ids))):
        x, y, z, *blocks = (each[row % len(each)] for each in (*program_ids, *values))
        print(f"pid ({x}, {y}, {z}){prefix}", *blocks)


def require(condition: Array, message: str) -> None:
    if not condition.all():
        raise AssertionError(message)


def erf(x: Array) -> Array:
    result: Array = np.vectorize(math.erf, otypes=[np.float64])(x).astype(x.dtype)
    return result


# By their names in Triton's `libdevice`, and in its math dialect.
MATH: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in (
            *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt", "hypot"),
            *("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "atan2"),
            *("floor", "ceil", "trunc", "rint", "pow", "fmod", "copysign", "isnan", "isinf"),
        )
    },
    "erf": erf,
    "fma": fused_multiply_add,
    "rsqrt": lambda x: np.reciprocal(np.sqrt(x)),
    "round": lambda x: np.trunc(x.astype(np.float64) + np.copysign(0.5, x)).astype(x.dtype),
    "popc": lambda x: np.bitwise_count(unsigned(x)),
}
