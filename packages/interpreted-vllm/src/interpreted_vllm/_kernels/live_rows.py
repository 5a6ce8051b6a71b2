"""Which rows of a block can reach memory. The others need not be computed.

Attention works on 128 rows for a few drafted tokens, and masks the rest when it stores them. A
*row mask* is a factor of such a mask that depends on the first axis alone.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from .blocks import Block, BlockCode
from .code import Scalar, literal
from .elementwise import is_elementwise
from .memory import MASKS
from .reader import Operation, Value, all_within

# Rows are kept in groups of this many, which are whole tiles of a product.
_GROUP = 8

Masks = frozenset[Value]


class LiveRows:
    def __init__(self, code: BlockCode, entry: Operation) -> None:
        self._code = code
        operations = list(all_within([entry]))
        self._made_by = {result: each for each in operations for result in each.results}
        # A mask that changes in a loop says nothing of what the next iteration needs.
        self._outside_loops = {
            result for block in entry.regions[0] for x in block.operations for result in x.results
        }
        self._of_accesses = {each: self._of_mask(each) for each in operations if each.name in MASKS}
        self._needed = self._trace_back(operations)
        self._counts: dict[Value, Scalar] = {}

    def note(self, value: Value, block: Block) -> None:
        """As each value is defined: a row mask limits only what comes after it."""
        if any(value in masks for masks in self._of_accesses.values()):
            self._counts[value] = self._count(block)

    def of(self, *values: Value) -> Scalar | None:
        """How many of their first rows are needed. None: all."""
        return self._least(frozenset.intersection(*(self._masks_of(value) for value in values)))

    def unmasked(self, access: Operation) -> Scalar | None:
        return self._least(self._of_accesses.get(access, frozenset()))

    def _masks_of(self, value: Value) -> Masks:
        return self._needed.get(value, frozenset())

    def _least(self, masks: Masks) -> Scalar | None:
        least = None
        for count in (count for mask, count in self._counts.items() if mask in masks):
            least = self._code.intrinsic("umin", least, count) if least else count
        return least

    def _count(self, mask: Block) -> Scalar:
        code, last = self._code, self._code.variable("i64")
        code.store(zero := literal("i64", 0), last)
        with code.each(mask.type.shape, independent=False) as place:
            row = code.select(code.element(mask, place), code.number(place), zero)
            code.store(code.intrinsic("umax", code.load("i64", last), row), last)
        return code.op("add", code.op("or", code.load("i64", last), _GROUP - 1), 1)

    def _of_mask(self, access: Operation) -> Masks:
        shape, masks = access.operands[0].type.shape, access.operands[MASKS[access.name] :][:1]
        if len(shape) < 2 or shape[0] <= _GROUP:
            return frozenset()
        return frozenset(
            factor
            for mask in masks
            for factor in self._factors(mask)
            if factor in self._outside_loops
            and factor.type.shape[0] == math.prod(factor.type.shape) == shape[0]
        )

    def _factors(self, mask: Value) -> Iterator[Value]:
        yield mask
        maker = self._made_by.get(mask)
        if maker and maker.name in ("arith.andi", "tt.broadcast", "tt.expand_dims"):
            for operand in _row_by_row(maker):
                yield from self._factors(operand)

    def _trace_back(self, operations: Sequence[Operation]) -> dict[Value, Masks]:
        """For each value, the row masks that stand between it and every one of its effects."""
        sources: dict[Value, list[Value]] = defaultdict(list)
        waiting: list[tuple[Value, Masks]] = []
        ends = set()
        for each in operations:
            if each.name in ("scf.for", "scf.if") and each.results:
                ends |= {body.operations[-1] for region in each.regions for body in region}
                for value, source in _carried(each):
                    sources[value].append(source)
            elif each not in ends:
                passed = _row_by_row(each)
                for result in each.results:
                    sources[result] += passed
                for place, operand in enumerate(each.operands):
                    if each.name == "tt.store" and place == 1:
                        waiting.append((operand, self._of_accesses[each]))
                    elif operand not in passed or (each.name == "tt.dot" and place == 1):
                        waiting.append((operand, frozenset()))
        needed: dict[Value, Masks] = {}
        while waiting:
            value, masks = waiting.pop()
            if (common := masks & needed.get(value, masks)) != needed.get(value):
                needed[value] = common
                waiting += [(source, common) for source in sources[value]]
        return needed


def _row_by_row(operation: Operation) -> list[Value]:
    """The operands of which each row goes into that row of the results, and into no other."""
    operands = operation.operands
    match operation.name:
        case "tt.expand_dims" | "tt.reduce" if operation.axis > 0:
            return operands
        case "tt.broadcast" if operands[0].type.shape[0] > 1:
            return operands
        case "tt.dot" if len(operands[0].type.shape) == 2:
            return [operands[0], operands[2]]
    is_plain = is_elementwise(operation) and len(operation.results) == 1
    return [operand for operand in operands if operand.type.shape] if is_plain else []


def _carried(operation: Operation) -> Iterator[tuple[Value, Value]]:
    """Each value of a loop or a branch, with one that it may be."""
    bodies = [body for region in operation.regions for body in region]
    values, given = operation.results, [body.operations[-1].operands for body in bodies]
    if operation.name == "scf.for":
        values, given = bodies[0].arguments[1:], [*given, operation.operands[3:]]
        yield from zip(operation.results, values, strict=True)
    for sources in given:
        yield from zip(values, sources, strict=True)
