"""The operations that combine a block's elements. Their order is the same on every processor."""

import math
from collections.abc import Callable, Sequence

from . import floats
from .blocks import ONE, ZERO, Block, BlockCode, Place, by_axis, joined, uniform
from .code import Scalar, literal
from .machine import has_wide_registers
from .reader import Operation
from .types import Type, is_float, llvm_type

Combine = Callable[[list[Scalar]], list[Scalar]]


def reduce(
    code: BlockCode,
    operation: Operation,
    x: list[Block],
    combine: Combine,
    live_rows: Scalar | None,
) -> list[Block]:
    """Combine the two halves again and again, as a device does."""
    shape, axis = x[0].type.shape, operation.axis
    length, rest = shape[axis], math.prod(shape) // shape[axis]
    live_rows = live_rows if axis else None
    halved = (*shape[:axis], max(length // 2, 1), *shape[axis + 1 :])
    # With the axis first, each round is one loop.
    rows = [code.buffer(block.type._replace(shape=halved)) for block in x]
    with code.each(halved, live_rows) as place:
        axes = by_axis(place, halved)
        before, along, after = joined(axes[:axis]), axes[axis], joined(axes[axis + 1 :])
        halves = [(ZERO,), (ONE,)] if length > 1 else [()]
        values = [code.element(y, before + half + along + after) for half in halves for y in x]
        for row, value in zip(rows, combine(values) if length > 1 else values, strict=True):
            code.store(value, code.at(row, along + before + after))
    if length > 2:
        with code.outlined(), code.loop(length.bit_length() - 2) as round:
            half = code.op("lshr", literal("i64", rest * length // 4), round)
            runs = code.op("udiv", half, rest) if live_rows else 1
            run = code.op("mul", live_rows, rest // shape[0]) if live_rows else half
            with code.loop(runs) as outer, code.loop(run, independent=True) as inner:
                index = code.op("add", code.op("mul", outer, rest), inner)
                _combine_into(code, rows, combine, [index, code.op("add", index, half)], index)
    results = [Block(y.type, row.recipe) for y, row in zip(operation.results, rows, strict=True)]
    return [result if result.type.shape else code.settled(result) for result in results]


def scan(code: BlockCode, operation: Operation, x: list[Block], combine: Combine) -> list[Block]:
    shape, axis = x[0].type.shape, operation.axis
    length, step = shape[axis], math.prod(shape[axis + 1 :])
    results = [code.settled(block) for block in x]
    if length > 1:
        rows, pairs = math.prod(shape[:axis]), (length - 1) * step
        with code.outlined(), code.loop(rows) as outer, code.loop(pairs) as inner:
            earlier = code.op("add", code.op("mul", outer, length * step), inner)
            places = [earlier, code.op("add", earlier, step)]
            if "reverse = true" in operation.text:
                places = [code.op("xor", place, (length - 1) * step) for place in places]
            _combine_into(code, results, combine, places, places[1])
    return results


def _combine_into(
    code: BlockCode, buffers: list[Block], combine: Combine, pair: Sequence[Scalar], into: Scalar
) -> None:
    values = [code.load(llvm_type(y.type.element), code.at(y, at)) for at in pair for y in buffers]
    for buffer, value in zip(buffers, combine(values), strict=True):
        code.store(value, code.at(buffer, into))


def histogram(code: BlockCode, operation: Operation, x: list[Block]) -> list[Block]:
    type = operation.results[0].type
    counts = code.settled(uniform(type, literal("i32", 0)))
    with code.each(x[0].type.shape, independent=False) as place:
        value, *mask = (code.element(block, place) for block in x)
        bin = code.cast("sext", value, "i64")
        with (
            code.when(mask[0] if mask else None),
            code.when(code.op("icmp ult", bin, type.shape[0])),
        ):
            count = code.at(counts, bin)
            code.store(code.op("add", code.load("i32", count), 1), count)
    return [counts]


def dot(
    code: BlockCode, operation: Operation, x: list[Block], live_rows: Scalar | None
) -> list[Block]:
    type = operation.results[0].type
    if "inputPrecision = tf32 " in operation.text and x[0].type.element == "f32":
        x = [_as_tf32(code, x[0]), _as_tf32(code, x[1]), x[2]]
    wide = "f32" if type.element in ("f16", "bf16") else type.element
    *batch, rows, columns = type.shape
    # It is summed in tiles that fill half of the vector registers.
    elements, widest = (256, 64) if has_wide_registers() else (64, 16)
    depth, width = x[0].type.shape[-1], min(columns, widest)
    height, scalar = min(rows, elements // width, 8), llvm_type(wide)
    vector = f"<{width} x {scalar}>"

    def at(buffer: Block, row: Scalar, length: int, column: Scalar) -> Scalar:
        return code.at(buffer, code.op("add", code.op("mul", row, length), column))

    def add_product(total: Scalar, factor: Scalar, row: Scalar) -> Scalar:
        first = code.value(vector, f"insertelement {vector} poison, {factor}, i32 0")
        spread = code.value(
            vector, f"shufflevector {first}, {vector} poison, <{width} x i32> zeroinitializer"
        )
        if is_float(wide):
            return code.call(vector, f"llvm.fmuladd.v{width}{wide}", spread, row, total)
        return code.op("add", total, code.op("mul", spread, row))

    def add_tile(top: Scalar) -> None:
        with code.loop(columns // width) as strip:
            left = code.op("mul", strip, width)
            lines = [code.op("add", top, line) for line in range(height)]
            totals = {line: code.variable(vector) for line in lines}
            for line, total in totals.items():
                code.store(code.load(vector, at(c, line, columns, left)), total)
            first_of_b = code.op("mul", code.op("udiv", top, rows), depth)
            with code.loop(depth) as k:
                row = code.load(vector, at(b, code.op("add", first_of_b, k), columns, left))
                for line, total in totals.items():
                    factor = code.load(scalar, at(a, line, depth, k))
                    code.store(add_product(code.load(vector, total), factor, row), total)
            for line, total in totals.items():
                code.store(code.load(vector, total), at(c, line, columns, left))

    live_rows = None if batch else live_rows
    c = code.settled(_widened(code, x[2], wide), live_rows)
    with code.scope():
        a = _stored(code, _widened(code, x[0], wide), live_rows)
        b = _stored(code, _widened(code, x[1], wide), None)
        tiles = code.op("udiv", live_rows or literal("i64", math.prod(batch) * rows), height)
        with code.outlined(), code.loop(tiles) as tile:
            add_tile(code.op("mul", tile, height))
    if wide == type.element:
        return [c]
    return [Block(type, lambda place: floats.narrow(code, code.element(c, place), type.element))]


def _as_tf32(code: BlockCode, block: Block) -> Block:
    """Matrix cores read 10 bits of the mantissa, and do not round."""

    def recipe(place: Place) -> Scalar:
        bits = code.cast("bitcast", code.element(block, place), "i32")
        return code.cast("bitcast", code.op("and", bits, -(2**13)), "float")

    return Block(block.type, recipe)


def _widened(code: BlockCode, block: Block, element: str) -> Block:
    def recipe(place: Place) -> Scalar:
        x = floats.widen(code, code.element(block, place), block.type.element)
        return code.cast("fpext" if is_float(element) else "sext", x, llvm_type(element))

    return (
        block if block.type.element == element else Block(Type(block.type.shape, element), recipe)
    )


def _stored(code: BlockCode, block: Block, live_rows: Scalar | None) -> Block:
    return block if block.address else code.settled(block, live_rows)
