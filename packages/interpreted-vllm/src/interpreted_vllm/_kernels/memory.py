"""Loads, stores and atomics, on the memory of this process."""

from . import floats
from .blocks import Block, BlockCode
from .code import Scalar
from .elementwise import constant
from .reader import Operation
from .types import DTYPES, llvm_type

# The place of the mask among each operation's operands.
MASKS = {"tt.load": 1, "tt.store": 2, "tt.atomic_rmw": 2, "tt.atomic_cas": 3}
_INTRINSICS = {"max": "smax", "min": "smin", "umax": "umax", "umin": "umin"}


def access(
    code: BlockCode, operation: Operation, x: list[Block], live_rows: Scalar | None
) -> list[Block]:
    shape, _, pointee = x[0].type
    assert pointee
    results = [code.buffer(result.type) for result in operation.results]
    is_plain = operation.name in ("tt.load", "tt.store")
    with code.each(shape, live_rows, independent=is_plain) as place:
        address, *rest = operands = [code.element(block, place) for block in x]
        mask, other, *_ = *operands[MASKS[operation.name] :], None, None
        old = code.variable(llvm_type(pointee))
        code.store(other or constant("0", pointee), old)
        with code.when(mask):
            if results:
                code.store(found := code.load(llvm_type(pointee), address), old)
            if operation.name == "tt.store":
                code.store(rest[0], address)
            elif not is_plain:
                code.store(_updated(code, operation, pointee, found, rest), address)
        for result in results:
            code.store(code.load(llvm_type(pointee), old), code.at(result, place))
    return [result if shape else code.settled(result) for result in results]


def _updated(
    code: BlockCode, operation: Operation, element: str, old: Scalar, x: list[Scalar]
) -> Scalar:
    if operation.name == "tt.atomic_cas":
        bits = f"i{8 * DTYPES[element].itemsize}"
        is_expected = code.op("icmp eq", *(code.cast("bitcast", y, bits) for y in (old, x[0])))
        return code.select(is_expected, x[1], old)
    match kind := operation.attribute(r"^ (\w+),"):
        case "exch":
            return x[0]
        case "fadd":
            total = code.op("fadd", *(floats.widen(code, y, element) for y in (old, x[0])))
            return floats.narrow(code, total, element)
        case _ if kind in _INTRINSICS:
            return code.intrinsic(_INTRINSICS[kind], old, x[0])
    return code.op(kind, old, x[0])
