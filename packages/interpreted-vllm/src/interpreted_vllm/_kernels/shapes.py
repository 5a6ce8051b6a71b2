"""The operations that only say where an element comes from."""

from collections.abc import Callable

from .blocks import ONE, ZERO, Block, BlockCode, Place, by_axis, joined
from .code import Scalar
from .reader import Operation

SHAPING = (
    *("tt.make_range", "tt.splat", "tt.unsplat", "tt.expand_dims", "tt.reshape", "tt.broadcast"),
    *("tt.trans", "tt.join", "tt.cat", "tt.split", "tt.gather"),
)


def recipes(
    code: BlockCode, operation: Operation, x: list[Block]
) -> list[Callable[[Place], Scalar]]:
    """One for each result."""
    shape = operation.results[0].type.shape

    def counted(place: Place) -> Scalar:
        start = int(operation.attribute(r"start = (-?\d+)"))
        return code.op("add nsw", code.cast("trunc", code.number(place), "i32"), start)

    def broadcast(place: Place) -> Scalar:
        axes = zip(by_axis(place, shape), x[0].type.shape, strict=True)
        return code.element(x[0], joined([bits for bits, length in axes if length > 1]))

    def transposed(place: Place) -> Scalar:
        order = map(int, operation.attribute(r"array<i32: ([^>]*)>").split(","))
        axes = dict(zip(order, by_axis(place, shape), strict=True))
        return code.element(x[0], joined([axes[axis] for axis in sorted(axes)]))

    def either(chooser: Place, rest: Place) -> Scalar:
        is_second = code.op("icmp ne", code.number(chooser), 0)
        return code.select(is_second, code.element(x[1], rest), code.element(x[0], rest))

    def gathered(place: Place) -> Scalar:
        axes, length = by_axis(place, shape), x[0].type.shape[operation.axis]
        index = code.op("and", code.cast("sext", code.element(x[1], place), "i64"), length - 1)
        axes[operation.axis] = code.bits(index, length.bit_length() - 1)
        return code.element(x[0], joined(axes))

    if operation.name == "tt.split":
        return [
            lambda place: code.element(x[0], (*place, ZERO)),
            lambda place: code.element(x[0], (*place, ONE)),
        ]
    others: dict[str, Callable[[Place], Scalar]] = {
        "tt.make_range": counted,
        "tt.splat": lambda place: code.element(x[0]),
        "tt.broadcast": broadcast,
        "tt.trans": transposed,
        "tt.join": lambda place: either(place[-1:], place[:-1]),
        "tt.cat": lambda place: either(place[:1], place[1:]),
        "tt.gather": gathered,
    }
    return [others.get(operation.name, lambda place: code.element(x[0], place))]
