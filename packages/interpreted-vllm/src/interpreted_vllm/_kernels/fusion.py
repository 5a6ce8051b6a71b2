"""Which blocks to store, and which to compute again inside each loop that needs them.

Addresses and masks are best computed again: LLVM then sees that a row lies in one piece.
"""

from collections import defaultdict

from .elementwise import is_elementwise
from .reader import Operation, Region, Value
from .shapes import SHAPING
from .types import is_float

_LONGEST_REPEATED_RECIPE = 40
_COSTLY = ("arith.divsi", "arith.divui", "arith.remsi", "arith.remui", "tt.extern_elementwise")
_FREE = ("arith.constant", "arith.extf", "arith.bitcast", "tt.bitcast", *SHAPING)
_MANY = object(), object()


class Fusion:
    def __init__(self, functions: list[Operation]) -> None:
        # The operations in whose loops each value would be computed.
        self._consumers: dict[Value, set[object]] = defaultdict(set)
        for function in functions:
            self._visit(function.regions[0])

    def is_stored(self, operation: Operation, size_of_recipe: int = 0) -> bool:
        if operation.name in _FREE:
            return False
        [result] = operation.results
        is_costly = operation.name in _COSTLY or is_float(result.type.element)
        is_long = size_of_recipe > _LONGEST_REPEATED_RECIPE
        return len(self._consumers[result]) > 1 and (is_costly or is_long)

    def _visit(self, region: Region) -> None:
        for operation in reversed([each for block in region for each in block.operations]):
            for inner in operation.regions:
                self._visit(inner)
            consumers: set[object] = {operation}
            is_recipe = is_elementwise(operation) or operation.name in SHAPING
            if operation.name in ("tt.broadcast", "tt.gather"):
                consumers = set(_MANY)
            elif is_recipe and len(operation.results) == 1 and not self.is_stored(operation):
                consumers = self._consumers[operation.results[0]]
            for operand in operation.operands:
                self._consumers[operand] |= consumers
