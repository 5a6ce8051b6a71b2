"""Hold each load and store to an allocation.

A launch has a window on memory for each parameter, and one for each access whose pointer has no
known origin. What falls outside its window is shown to the launch, which moves the window if that
address is allowed too. So tables of raw addresses work, and cost a call only when they move on.
"""

from .blocks import Block
from .code import Scalar, literal
from .memory import MASKS
from .program import Access, Program, Status
from .reader import Operation
from .types import DTYPES

_LOWEST, _NONE = -(2**63), 2**63 - 2


def check(
    code: Program, operation: Operation, x: list[Block], access: Access, live_rows: Scalar | None
) -> None:
    # Outside the function, so that equal checks share one.
    site = code.op("add", literal("i64", len(code.accesses)), 0)
    window, is_stray = code.window(access.window), code.variable("i1")
    code.accesses.append(access)
    with code.outlined():
        floor, again, end = code.variable("i64"), code.label(), code.label()
        code.store(literal("i64", _LOWEST), floor)
        code.enter(again)
        outside = _lowest_outside(code, operation, x, window, code.load("i64", floor), live_rows)
        code.store(is_outside := code.op("icmp ne", outside, _NONE), is_stray)
        code.leave_unless(is_outside, end)
        code.leave_unless(code.op("icmp ne", outside, code.load("i64", floor)), end)
        code.store(outside, floor)
        code.ask_for_a_window(site, outside)
        code.jump(again)
        code.start(end)
    code.end_unless(code.op("xor", code.load("i1", is_stray), 1), Status.STRAY)


def _lowest_outside(
    code: Program,
    operation: Operation,
    x: list[Block],
    window: Scalar,
    floor: Scalar,
    live_rows: Scalar | None,
) -> Scalar:
    """Of the addresses from `floor` on. A misaligned one is outside every window."""
    shape, _, pointee = x[0].type
    assert pointee
    spare_bits = DTYPES[pointee].itemsize - 1
    start = code.load("i64", window)
    size = code.load("i64", code.address(window, "i64", literal("i64", 1)))
    room, lowest = code.intrinsic("usub.sat", size, spare_bits), code.variable("i64")
    code.store(literal("i64", _NONE), lowest)
    with code.each(shape, live_rows, independent=False) as place:
        address = code.cast("ptrtoint", code.element(x[0], place), "i64")
        is_wrong = code.op("icmp uge", code.op("sub", address, start), room)
        if code.may_misalign:
            is_wrong = code.op(
                "or", is_wrong, code.op("icmp ne", code.op("and", address, spare_bits), 0)
            )
        is_wrong = code.op("and", is_wrong, code.op("icmp sge", address, floor))
        for mask in x[MASKS[operation.name] :][:1]:
            is_wrong = code.op("and", is_wrong, code.element(mask, place))
        found = code.select(is_wrong, address, literal("i64", _NONE))
        code.store(code.intrinsic("smin", code.load("i64", lowest), found), lowest)
    return code.load("i64", lowest)
