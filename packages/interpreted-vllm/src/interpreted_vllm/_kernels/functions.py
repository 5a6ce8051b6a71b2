"""Triton's math dialect and `libdevice`, on floats and doubles."""

import math
import re
from collections.abc import Callable

from .._errors import unsupported
from . import floats
from .code import Code, Scalar, literal

_Function = Callable[..., Scalar]


def _intrinsic(name: str) -> _Function:
    return lambda code, *x: code.intrinsic(name, *x)


def _libm(name: str) -> _Function:
    return lambda code, *x: code.call(x[0].type, name + "f" * (x[0].type == "float"), *x)


def _size_is(relation: str) -> _Function:
    return lambda code, x: code.op(f"fcmp {relation}", code.intrinsic("fabs", x), math.inf)


def _to_integer(rounding: str, type: str) -> _Function:
    return lambda code, x: saturating(code, "fptosi", code.intrinsic(rounding, x), type)


def _power(code: Code, x: Scalar, y: Scalar) -> Scalar:
    return _libm("pow")(code, x, code.cast("sitofp", y, x.type))


def _first_set_bit(code: Code, x: Scalar) -> Scalar:
    place = code.op("add", code.intrinsic("cttz", x, literal("i1", 0)), 1)
    return code.select(code.op("icmp eq", x, 0), 0, place)


_FUNCTIONS: dict[str, _Function] = {
    **{
        name: _libm(name)
        for name in (
            *("exp", "exp2", "exp10", "expm1", "log", "log2", "log10", "log1p", "cbrt", "hypot"),
            *("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "atan2"),
            *("asinh", "acosh", "atanh", "erf", "erfc", "fmod", "lgamma", "nextafter"),
        )
    },
    **{
        name: _intrinsic(name)
        for name in ("sqrt", "floor", "ceil", "trunc", "round", "fma", "copysign", "fabs")
    },
    **dict.fromkeys(("rint", "nearbyint", "roundeven"), _intrinsic("roundeven")),
    **dict.fromkeys(("pow", "powi", "pown"), _power),
    **dict.fromkeys(("finite", "isfinite"), _size_is("one")),
    **dict.fromkeys(("div", "fdivide"), lambda code, x, y: code.op("fdiv", x, y)),
    "add": lambda code, x, y: code.op("fadd", x, y),
    "sub": lambda code, x, y: code.op("fsub", x, y),
    "mul": lambda code, x, y: code.op("fmul", x, y),
    "rcp": lambda code, x: code.op("fdiv", literal(x.type, 1), x),
    "rsqrt": lambda code, x: code.op("fdiv", literal(x.type, 1), code.intrinsic("sqrt", x)),
    "isnan": lambda code, x: code.op("fcmp uno", x, x),
    "isinf": _size_is("oeq"),
    "llrint": _to_integer("roundeven", "i64"),
    "float2int": _to_integer("roundeven", "i32"),
    "popc": _intrinsic("ctpop"),
    "brev": _intrinsic("bitreverse"),
    "clz": lambda code, x: code.intrinsic("ctlz", x, literal("i1", 0)),
    "ffs": _first_set_bit,
}
_ON_FLOATS: dict[str, _Function] = {
    "exp": lambda code, x: floats.power_of_two(code, x, 1 / math.log(2)),
    "exp2": lambda code, x: floats.power_of_two(code, x, 1),
    "log": lambda code, x: floats.logarithm(code, x, 1),
    "log2": lambda code, x: floats.logarithm(code, x, 1 / math.log(2)),
    "log1p": lambda code, x: floats.logarithm(code, x, 1, plus=1),
}


def apply(code: Code, symbol: str, *arguments: Scalar) -> Scalar:
    """`symbol` is a function's name in the math dialect, or in either vendor's library."""
    name = re.sub(r"^(math\.|__(nv|ocml|triton_hip)_(fast_)?)|_(rn|f\d\d)$", "", symbol)
    # NVIDIA's names say float, double or long long in their first or last letters.
    for spelling in (name, re.sub(r"(f|d|ll)$", "", name), re.sub(r"^[fd]", "", name)):
        if spelling in _FUNCTIONS:
            quick = _ON_FLOATS.get(spelling) if arguments[0].type == "float" else None
            return (quick or _FUNCTIONS[spelling])(code, *arguments)
    raise unsupported(f"the function {symbol}")


def saturating(code: Code, conversion: str, x: Scalar, type: str) -> Scalar:
    """A GPU gives the nearest integer that fits, and 0 for NaN. It has none under 32 bits."""
    wide = "i64" if type == "i64" else "i32"
    source = "f32" if x.type == "float" else "f64"
    return code.cast("trunc", code.call(wide, f"llvm.{conversion}.sat.{wide}.{source}", x), type)
