"""The NumPy expression for each operation that has no region."""

import re

from .._errors import unsupported
from .arithmetic import MATH
from .reader import Operation

# The fields are the operands. `to` is the result's dtype.
_TEMPLATES = {
    **dict.fromkeys(("arith.addi", "arith.addf", "tt.addptr"), "{0} + {1}"),
    **dict.fromkeys(("arith.subi", "arith.subf"), "{0} - {1}"),
    **dict.fromkeys(("arith.muli", "arith.mulf"), "{0} * {1}"),
    **dict.fromkeys(("arith.divf", "tt.precise_divf"), "{0} / {1}"),
    **dict.fromkeys(("arith.remsi", "arith.remf"), "np.fmod({0}, {1})"),
    **dict.fromkeys(("math.absi", "math.absf"), "np.abs({0})"),
    **dict.fromkeys(("arith.extf", "arith.truncf", "arith.fptosi"), "{0}.astype({to})"),
    **dict.fromkeys(("arith.extsi", "arith.sitofp"), "signed({0}).astype({to})"),
    **dict.fromkeys(("arith.extui", "arith.uitofp"), "unsigned({0}).astype({to})"),
    **dict.fromkeys(("arith.bitcast", "tt.bitcast"), "{0}.view({to})"),
    "arith.trunci": "{0}.astype({to})",
    "arith.fptoui": "{0}.astype(np.uint64).astype({to})",
    "arith.negf": "-{0}",
    "arith.divsi": "arithmetic.divide_toward_zero({0}, {1})",
    "arith.divui": "(unsigned({0}) // unsigned({1})).view({to})",
    "arith.remui": "(unsigned({0}) % unsigned({1})).view({to})",
    "arith.andi": "{0} & {1}",
    "arith.ori": "{0} | {1}",
    "arith.xori": "{0} ^ {1}",
    "arith.shli": "{0} << {1}",
    "arith.shrsi": "{0} >> {1}",
    "arith.shrui": "(unsigned({0}) >> unsigned({1})).view({to})",
    **dict.fromkeys(("arith.maxsi", "arith.maximumf"), "np.maximum({0}, {1})"),
    **dict.fromkeys(("arith.minsi", "arith.minimumf"), "np.minimum({0}, {1})"),
    "arith.maxui": "np.maximum(unsigned({0}), unsigned({1})).view({to})",
    "arith.minui": "np.minimum(unsigned({0}), unsigned({1})).view({to})",
    "arith.maxnumf": "np.fmax({0}, {1})",
    "arith.minnumf": "np.fmin({0}, {1})",
    "tt.precise_sqrt": "np.sqrt({0})",
    "tt.mulhiui": "arithmetic.high_half_of_product({0}, {1})",
    "tt.broadcast": "{0}",
    "tt.unsplat": "{0}.reshape(-1)",
}
_ONE_BIT_TEMPLATES = {
    **dict.fromkeys(("arith.addi", "arith.subi"), "{0} ^ {1}"),
    "arith.trunci": "({0} & 1).astype({to})",
    "arith.maxsi": "{0} & {1}",
    "arith.minsi": "{0} | {1}",
}
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_OPPOSITES = {"lt": ">=", "le": ">", "gt": "<=", "ge": "<"}
_ATOMICS = {
    "add": "np.add",
    "fadd": "np.add",
    "and": "np.bitwise_and",
    "or": "np.bitwise_or",
    "xor": "np.bitwise_xor",
    "max": "np.maximum",
    "min": "np.minimum",
    "umax": "lambda old, new: np.where(unsigned(old) > unsigned(new), old, new)",
    "umin": "lambda old, new: np.where(unsigned(old) < unsigned(new), old, new)",
    "exch": "lambda old, new: new",
}
_COMPARE_AND_SWAP = "lambda old, wanted, new: np.where(unsigned(old) == unsigned(wanted), new, old)"
_WITHOUT_EFFECT = ("ttg.barrier", "gpu.barrier", "llvm.intr.assume")

# What every function is given, besides its arguments. `programs` has an entry for each.
GRID = ("programs", "pid_x", "pid_y", "pid_z", "size_x", "size_y", "size_z")


def expression(operation: Operation) -> str:
    if operation.name in _WITHOUT_EFFECT:
        return "None"
    code = _elementwise(operation) or _reshaping(operation) or _effect(operation)
    if code is None:
        raise unsupported(f"the Triton operation {operation.name}")
    return code


def _elementwise(operation: Operation) -> str | None:
    if not operation.results:
        return None
    name, result = operation.name, operation.results[0].type
    x, to = [operand.name for operand in operation.operands], result.element
    match name:
        case "arith.constant":
            text = operation.attribute(r"^ (?:\{[^}]*\} )?(?:dense<)?([\w.+-]+)")
            return f"arithmetic.constant({text!r}, {to!r}, {len(result.shape)})"
        case "ub.poison":
            return f"arithmetic.constant('0', {to!r}, {len(result.shape)})"
        case "arith.cmpi" | "arith.cmpf":
            return _comparison(operation, *x)
        case "arith.select":
            missing_axes = len(result.shape) - len(operation.operands[0].type.shape)
            return f"np.where({_with_axes(x[0], missing_axes)}, {x[1]}, {x[2]})"
        case "tt.clampf":
            low, high = ("maximum", "minimum") if "= all" in operation.text else ("fmax", "fmin")
            return f"np.{high}(np.{low}({x[0]}, {x[1]}), {x[2]})"
        case "tt.fp_to_fp" if "rtz" in operation.text:
            return f"arithmetic.toward_zero({x[0]}, {to})"
        case "tt.fp_to_fp":
            return f"{x[0]}.astype({to})"
        case "tt.int_to_ptr":
            return f"memory.pointer_at({x[0]}, {result.pointee!r})"
        case "tt.ptr_to_int":
            return f"memory.address_of({x[0]}, {operation.operands[0].type.pointee!r})"
        case "tt.bitcast" if result.pointee:
            address = f"memory.address_of({x[0]}, {operation.operands[0].type.pointee!r})"
            return f"memory.pointer_at({address}, {result.pointee!r})"
        case "tt.extern_elementwise":
            function = _libdevice_function(operation.attribute(r'symbol = "(\w+)"'))
            return f"MATH[{function!r}]({', '.join(x)}).astype({to}, copy=False)"
    if name.startswith("math.") and (function := name.removeprefix("math.")) in MATH:
        return f"MATH[{function!r}]({', '.join(x)})"
    template = (to == "i1" and _ONE_BIT_TEMPLATES.get(name)) or _TEMPLATES.get(name)
    return template and template.format(*x, to=to)


def _comparison(operation: Operation, x: str, y: str) -> str:
    predicate = operation.attribute(r"^ (\w+),")
    kind, relation = predicate[:-2], predicate[-2:]
    if operation.name == "arith.cmpi":
        read = {"": "", "s": "signed", "u": "unsigned"}[kind]
        return f"{read}({x}) {_RELATIONS[relation]} {read}({y})"
    # An ordered comparison is false for NaN, and an unordered one true.
    either_nan, differ = f"(np.isnan({x}) | np.isnan({y}))", f"(({x} < {y}) | ({x} > {y}))"
    special = {"ord": f"~{either_nan}", "uno": either_nan, "one": differ, "ueq": f"~{differ}"}
    if predicate in special:
        return special[predicate]
    if kind == "u" and relation != "ne":
        return f"~({x} {_OPPOSITES[relation]} {y})"
    return f"{x} {_RELATIONS[relation]} {y}"


def _libdevice_function(symbol: str) -> str:
    name = re.sub(r"^__nv_(fast_)?", "", symbol)
    # The last letters say float, double or long long.
    for function in (name, re.sub(r"(f|d|ll)$", "", name)):
        if function in MATH:
            return function
    raise unsupported(f"the libdevice function {symbol}")


def _reshaping(operation: Operation) -> str | None:
    if not operation.results:
        return None
    x, shape = [operand.name for operand in operation.operands], operation.results[0].type.shape
    shapes = [operand.type.shape for operand in operation.operands]
    match operation.name:
        case "tt.make_range":
            start, end = (operation.attribute(rf"{bound} = (-?\d+)") for bound in ("start", "end"))
            return f"np.arange({start}, {end}, dtype=i32)[None]"
        case "tt.splat":
            return _with_axes(x[0], len(shape))
        case "tt.expand_dims":
            return f"{x[0]}[{':, ' * (axis_of(operation) + 1)}None]"
        case "tt.reshape":
            return f"whole({x[0]}, {shapes[0]}).reshape(-1, *{shape})"
        case "tt.trans":
            order = operation.attribute(r"array<i32: ([^>]*)>").split(",")
            return f"{x[0]}.transpose({[0, *(int(axis) + 1 for axis in order)]})"
        case "tt.join" | "tt.cat":
            join = "np.stack" if operation.name == "tt.join" else "np.concatenate"
            return f"arithmetic.side_by_side({join}, {shapes[0]}, {x[0]}, {x[1]})"
        case "tt.split":
            return f"{x[0]}[..., 0], {x[0]}[..., -1]"
        case "tt.gather":
            source = f"whole({x[0]}, {shapes[0]})"
            return f"np.take_along_axis({source}, {x[1]}, {axis_of(operation) + 1})"
        case "tt.histogram":
            return f"arithmetic.histogram({x[0]}, {shapes[0]}, {shape[0]}, {', '.join(x[1:])})"
        case "tt.dot":
            return f"arithmetic.dot({x[0]}, {shapes[0]}, {x[1]}, {shapes[1]}, {x[2]})"
    return None


def _effect(operation: Operation) -> str | None:
    x = [operand.name for operand in operation.operands]
    first = operation.operands[0].type if x else None
    match operation.name:
        case "tt.get_program_id":
            return "pid_" + operation.attribute(r"^ ([xyz])")
        case "tt.get_num_programs":
            return "size_" + operation.attribute(r"^ ([xyz])")
        case "tt.load" | "tt.store" if first:
            return f"memory.{operation.name[3:]}({first.pointee!r}, {', '.join(x)})"
        case "tt.atomic_rmw" | "tt.atomic_cas" if first:
            if operation.name == "tt.atomic_cas":
                update, rest = _COMPARE_AND_SWAP, f"({x[1]}, {x[2]})"
            else:
                update = _ATOMICS[operation.attribute(r"^ (\w+),")]
                rest = ", ".join([f"({x[1]},)", *x[2:]])
            target = f"{first.pointee!r}, {first.shape}"
            return f"memory.atomic({target}, {update}, programs, {x[0]}, {rest})"
        case "tt.print":
            return f"arithmetic.show({_message(operation)}, (pid_x, pid_y, pid_z), {', '.join(x)})"
        case "tt.assert":
            return f"arithmetic.require({x[0]}, {_message(operation)})"
    return None


def axis_of(operation: Operation) -> int:
    return int(operation.attribute(r"axis = (\d+)"))


def _with_axes(value: str, count: int) -> str:
    return f"{value}[:{', None' * count}]" if count else value


def _message(operation: Operation) -> str:
    """The operation's string as a Python literal. The IR escapes bytes as a backslash and hex."""
    escaped = operation.attribute(r'"((?:[^"\\]|\\.)*)"').encode()
    raw = re.sub(
        rb"\\(\\|\w\w)", lambda m: m[1] if len(m[1]) == 1 else bytes([int(m[1], 16)]), escaped
    )
    return repr(raw.decode())
