"""Inline assembly, as far as it is plain arithmetic on one float or has no effect here."""

import re

from .._errors import unsupported
from . import floats, functions
from .code import Code, Scalar, literal
from .reader import Operation
from .types import llvm_type

_FUNCTIONS = {
    **{name: name for name in ("add", "sub", "mul", "div", "fma", "rcp", "sqrt", "rsqrt", "tanh")},
    "ex2": "exp2",
    "lg2": "log2",
    "cvt.rni.s32": "float2int",
    "v_exp": "exp2",
    "v_log": "log2",
    "v_rcp": "rcp",
    "v_rsq": "rsqrt",
}
# These order or hasten accesses, and kernels here never overlap. Only those skip on a predicate.
_WITHOUT_EFFECT = re.compile(
    r"(@\w+ )?(\.reg|setp|griddepcontrol|s_waitcnt|membar|fence|prefetch|cp\.async\.bulk\.prefetch)"
)


def evaluate(code: Code, operation: Operation, operands: list[Scalar]) -> Scalar:
    """$0 is the result, and the operands follow it."""
    registers = {f"${number}": x for number, x in enumerate(operands, 1)}
    text = re.sub(r"//.*|(?<![\w,] )[{}]", "", operation.message)
    for statement in filter(None, (" ".join(part.split()) for part in re.split("[;\n]", text))):
        if _WITHOUT_EFFECT.match(statement):
            continue
        instruction, _, rest = statement.partition(" ")
        target, *sources = rest.replace(" ", "").split(",")
        result = _execute(code, instruction, [registers.get(x) or _number(x) for x in sources])
        if result is None or "packed_element = 1 " not in operation.text:
            raise unsupported(f"the inline assembly {statement!r}")
        registers[target] = result
    type = llvm_type(operation.results[0].type.element)
    if "$0" not in registers or registers["$0"].name == "0":
        return literal(type, 0)
    return code.cast("bitcast", registers["$0"], type)


def _number(text: str) -> Scalar | None:
    if re.fullmatch(r"0f[0-9A-Fa-f]{8}", text):
        return Scalar("float", f"bitcast (i32 {int(text[2:], 16)} to float)")
    return Scalar("i32", text) if text.isdecimal() else None


def _execute(code: Code, instruction: str, sources: list[Scalar | None]) -> Scalar | None:
    x = [source for source in sources if source]
    if not x or len(x) < len(sources):
        return None
    if re.fullmatch(r"mov\.[bfsu]32", instruction):
        return x[0]
    name = re.sub(r"\.(rn|approx|full|ftz)\b|[._]f32$", "", instruction)
    if any(source.type != "float" for source in x):
        return None
    if name == "cvt.bf16":
        return floats.narrow(code, x[0], "bf16")
    return functions.apply(code, _FUNCTIONS[name], *x) if name in _FUNCTIONS else None
