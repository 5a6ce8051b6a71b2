"""Floats that the processor lacks, and the functions that samplers apply to whole vocabularies."""

import math
from typing import Any

import ml_dtypes
import numpy as np

from .code import Code, Scalar, literal
from .types import DTYPES, llvm_type


def widen(code: Code, x: Scalar, element: str) -> Scalar:
    """The value as a float, or as the double that it is."""
    if element == "f16":
        return code.cast("fpext", code.cast("bitcast", x, "half"), "float")
    if element == "bf16":
        return code.cast("bitcast", code.op("shl", code.cast("zext", x, "i32"), 16), "float")
    if element.startswith("f8"):
        values = np.arange(256, dtype=np.uint8).view(DTYPES[element]).astype(np.float32)
        table = ", ".join(f"i32 {bits}" for bits in values.view(np.int32))
        code.declarations[f"@{element} = private constant [256 x i32] [{table}]"] = None
        row = code.address(Scalar("ptr", f"@{element}"), "float", code.cast("zext", x, "i64"))
        return code.load("float", row)
    return x


def narrow(code: Code, x: Scalar, element: str, *, toward_zero: bool = False) -> Scalar:
    """A float or double as `element`. 8-bit floats saturate, as they do on a GPU."""
    if element == "f64":
        return code.cast("fpext", x, "double")
    if element.startswith("f8"):
        largest = float(_format(element).max)
        x = code.intrinsic("maximum", code.intrinsic("minimum", x, largest), -largest)
    nearest = _nearest(code, code.cast("fptrunc", x, "float"), element)
    if not toward_zero:
        return nearest
    # The next smaller magnitude is one bit pattern below.
    rounded = code.cast("fpext", widen(code, nearest, element), x.type)
    overshot = code.op("fcmp ogt", code.intrinsic("fabs", rounded), code.intrinsic("fabs", x))
    bits = code.cast("bitcast", nearest, f"i{8 * DTYPES[element].itemsize}")
    bits = code.op("sub", bits, code.cast("zext", overshot, bits.type))
    return code.cast("bitcast", bits, llvm_type(element))


def _nearest(code: Code, x: Scalar, element: str) -> Scalar:
    if element == "f32":
        return x
    if element == "f16":
        return code.cast("bitcast", code.cast("fptrunc", x, "half"), "i16")
    is_nan, bits = code.op("fcmp uno", x, x), code.cast("bitcast", x, "i32")
    if element == "bf16":
        return code.select(is_nan, 0x7FFF, code.cast("trunc", _to_even(code, bits, 16), "i16"))
    format, size = _format(element), code.intrinsic("fabs", x)
    normal = _to_even(code, code.cast("bitcast", size, "i32"), 23 - format.nmant)
    normal = code.op("sub", normal, (126 + format.minexp) << format.nmant)
    steps = code.op("fmul", size, 1 / float(format.smallest_subnormal))
    subnormal = code.cast("fptosi", code.intrinsic("roundeven", steps), "i32")
    is_subnormal = code.op("fcmp olt", size, float(format.smallest_normal))
    magnitude = code.select(is_subnormal, subnormal, normal)
    signed = code.op("or", magnitude, code.op("and", code.op("lshr", bits, 24), 0x80))
    is_fnuz = element.endswith("FNUZ")  # its NaN stands where -0 would
    if is_fnuz:
        signed = code.select(code.op("icmp eq", magnitude, 0), 0, signed)
    return code.select(is_nan, -0x80 if is_fnuz else 0x7F, code.cast("trunc", signed, "i8"))


def _format(element: str) -> Any:
    return ml_dtypes.finfo(DTYPES[element])  # type: ignore[no-untyped-call]


def _to_even(code: Code, bits: Scalar, dropped: int) -> Scalar:
    is_odd = code.op("and", code.op("lshr", bits, dropped), 1)
    half = code.op("add", is_odd, (1 << dropped - 1) - 1)
    return code.op("lshr", code.op("add", bits, half), dropped)


# libm takes one element at a time. These vectorise, and work in doubles to be exact in floats.


def power_of_two(code: Code, x: Scalar, factor: float) -> Scalar:
    """2 ** (x * factor), for a float."""
    exponent = code.op("fmul", code.cast("fpext", x, "double"), factor)
    vanishes = code.op("fcmp olt", exponent, -151)
    exponent = code.select(vanishes, 0, exponent)
    exponent = code.select(code.op("fcmp ogt", exponent, 129), 129, exponent)
    # Adding this leaves the nearest integer in the lowest bits.
    shifted = code.op("fadd", exponent, 1.5 * 2**52 + 1023)
    fraction = code.op("fsub", exponent, code.op("fsub", shifted, 1.5 * 2**52 + 1023))
    scale = code.cast("bitcast", code.op("shl", code.cast("bitcast", shifted, "i64"), 52), "double")
    series = _polynomial(code, fraction, [math.log(2) ** n / math.factorial(n) for n in range(9)])
    return code.select(vanishes, 0, code.cast("fptrunc", code.op("fmul", series, scale), "float"))


def logarithm(code: Code, x: Scalar, factor: float, plus: float = 0) -> Scalar:
    """factor * log(plus + x), for a float."""
    wide = code.op("fadd", code.cast("fpext", x, "double"), plus)
    bits = code.cast("bitcast", wide, "i64")
    # Split so that the mantissa lies within a factor of sqrt(2) of 1.
    exponent = code.op("ashr", code.op("sub", bits, 0x3FE6A09E667F3BCD), 52)
    mantissa = code.cast("bitcast", code.op("sub", bits, code.op("shl", exponent, 52)), "double")
    ratio = code.op("fdiv", code.op("fsub", mantissa, 1), code.op("fadd", mantissa, 1))
    series = _polynomial(code, code.op("fmul", ratio, ratio), [2 / (2 * n + 1) for n in range(6)])
    whole = code.cast("sitofp", code.cast("trunc", exponent, "i32"), "double")
    total = code.op("fadd", code.op("fmul", whole, math.log(2)), code.op("fmul", ratio, series))
    result = code.cast("fptrunc", code.op("fmul", total, factor), "float")
    result = code.select(code.op("fcmp oeq", x, math.inf), math.inf, result)
    result = code.select(code.op("fcmp oeq", x, -plus), -math.inf, result)
    result = code.select(code.op("fcmp ult", x, -plus), math.nan, result)
    if plus:  # even a double would lose such an x in the sum
        result = code.select(code.op("fcmp olt", code.intrinsic("fabs", x), 2**-25), x, result)
    return result


def _polynomial(code: Code, x: Scalar, coefficients: list[float]) -> Scalar:
    total = literal(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = code.intrinsic("fmuladd", total, x, coefficient)
    return total
