"""The operations that make one element from one element of each operand."""

import numpy as np

from .._errors import unsupported
from . import assembly, floats, functions
from .code import Code, Scalar, literal
from .reader import Operation
from .types import DTYPES, is_float, llvm_type

_INSTRUCTIONS = {
    **{f"arith.{name}i": name for name in ("add", "sub", "mul", "and", "or", "xor")},
    **{f"arith.{name}f": f"f{name}" for name in ("add", "sub", "mul", "div", "rem")},
    "tt.precise_divf": "fdiv",
}
_INTRINSICS = {
    **{f"arith.{end}{sign}i": f"{sign}{end}" for end in ("max", "min") for sign in "su"},
    **{f"arith.{name}f": name for name in ("maximum", "minimum", "maxnum", "minnum")},
    "math.absf": "fabs",
    "tt.precise_sqrt": "sqrt",
}
_CASTS = {
    "arith.extsi": "sext",
    "arith.extui": "zext",
    "arith.trunci": "trunc",
    "arith.bitcast": "bitcast",
    "tt.bitcast": "bitcast",
    "tt.int_to_ptr": "inttoptr",
    "tt.ptr_to_int": "ptrtoint",
}


def is_elementwise(operation: Operation) -> bool:
    return operation.name.startswith(("arith.", "math.", "ub.")) or operation.name in (
        *_INSTRUCTIONS,
        *_INTRINSICS,
        *_CASTS,
        *("tt.addptr", "tt.clampf", "tt.fp_to_fp", "tt.mulhiui", "tt.extern_elementwise"),
        "tt.elementwise_inline_asm",
    )


def compute(code: Code, operation: Operation, operands: list[Scalar]) -> Scalar:
    name, (_, element, pointee) = operation.name, operation.results[0].type
    match name:
        case "arith.constant":
            return constant(operation.attribute(r"^ (?:\{[^}]*\} )?(?:dense<)?([\w.+-]+)"), element)
        case "ub.poison":
            return constant("0", element)
        case "tt.elementwise_inline_asm":
            return assembly.evaluate(code, operation, operands)
        case "arith.select":
            return code.select(*operands)
        case "tt.addptr" if pointee:
            offset = code.cast("sext", operands[1], "i64")
            return code.address(operands[0], llvm_type(pointee), offset)
        case _ if name in _CASTS:
            return code.cast(_CASTS[name], operands[0], llvm_type(element))
    wide = [
        floats.widen(code, x, value.type.element)
        for x, value in zip(operands, operation.operands, strict=True)
    ]
    result = _on_wide_floats(code, operation, wide)
    if is_float(element):
        return floats.narrow(code, result, element, toward_zero="rtz" in operation.text)
    # `libdevice` answers questions and counts bits in an i32.
    return code.cast("zext" if result.type == "i1" else "trunc", result, element)


def constant(text: str, element: str) -> Scalar:
    if element == "ptr":
        return Scalar("ptr", "null")
    if not is_float(element):
        return Scalar(element, text)
    dtype = DTYPES[element]
    if text.startswith("0x"):
        number = np.array(int(text, 16), f"u{dtype.itemsize}").view(dtype)
    else:
        number = np.array(float(text)).astype(dtype)
    is_held_as_bits = dtype.itemsize < 4
    return literal(
        llvm_type(element),
        (number.view(f"i{dtype.itemsize}") if is_held_as_bits else number).item(),
    )


def _on_wide_floats(code: Code, operation: Operation, x: list[Scalar]) -> Scalar:
    name, element = operation.name, operation.results[0].type.element
    kind = name.partition(".")[2]
    match kind:
        case _ if name in _INSTRUCTIONS:
            return code.op(_INSTRUCTIONS[name], *x)
        case _ if name in _INTRINSICS:
            return code.intrinsic(_INTRINSICS[name], *x)
        case "cmpi" | "cmpf":
            return code.op(kind[-1] + "cmp " + operation.attribute(r"^ (\w+),"), *x)
        case "extf" | "truncf" | "fp_to_fp":
            return x[0]
        case "sitofp" | "uitofp":
            return code.cast(kind, x[0], "double" if element == "f64" else "float")
        case "fptosi" | "fptoui":
            return functions.saturating(code, kind, x[0], element)
        case "negf":
            return code.value(x[0].type, f"fneg {x[0]}")
        case "absi":
            return code.intrinsic("abs", x[0], literal("i1", 0))
        case "clampf":
            low, high = (
                ("maximum", "minimum") if "= all" in operation.text else ("maxnum", "minnum")
            )
            return code.intrinsic(high, code.intrinsic(low, x[0], x[1]), x[2])
        case "divsi" | "divui" | "remsi" | "remui":
            return _divide(code, kind[3] + kind[:3], *x)
        case "shli" | "shrui" | "shrsi":
            return _shift(code, {"shli": "shl", "shrui": "lshr", "shrsi": "ashr"}[kind], *x)
        case "mulhiui":
            bits = int(element[1:])
            product = code.op("mul", *(code.cast("zext", y, f"i{2 * bits}") for y in x))
            return code.op("lshr", product, bits)
        case "extern_elementwise":
            return functions.apply(code, operation.attribute(r'symbol = "(\w+)"'), *x)
        case _ if name.startswith("math."):
            return functions.apply(code, name, *x)
    raise unsupported(f"the Triton operation {name}")


def _divide(code: Code, instruction: str, x: Scalar, y: Scalar) -> Scalar:
    """A processor traps where a GPU gives some number, and kernels divide in masked lanes too."""
    traps = code.op("icmp eq", y, 0)
    if instruction.startswith("s"):
        is_lowest = code.op("icmp eq", x, -(2 ** (int(x.type[1:]) - 1)))
        traps = code.op("or", traps, code.op("and", is_lowest, code.op("icmp eq", y, -1)))
    return code.op(instruction, x, code.select(traps, 1, y))


def _shift(code: Code, instruction: str, x: Scalar, y: Scalar) -> Scalar:
    """Past the width, all bits are shifted out."""
    last = int(x.type[1:]) - 1
    shifted = code.op(instruction, x, code.intrinsic("umin", y, last))
    return (
        shifted if instruction == "ashr" else code.select(code.op("icmp ugt", y, last), 0, shifted)
    )
