"""Which of a kernel's parameters each pointer is computed from.

A pointer that leaves its own tensor is a fault even if it happens to land in another argument.
"""

import itertools
from collections import defaultdict

from .reader import Operation, Value, all_within

# What comes out of these may be anything.
_OPAQUE = ("tt.load", "tt.call", "tt.int_to_ptr", "scf.while", "tt.reduce", "tt.scan")


class Origins:
    def __init__(self, functions: list[Operation], parameters: list[Value]) -> None:
        self._numbers = {value: number for number, value in enumerate(parameters)}
        self._sources: dict[Value, list[Value]] = defaultdict(list)
        for operation in all_within(functions):
            if operation.name in ("scf.for", "scf.if"):
                self._follow_branches(operation)
            elif operation.name not in _OPAQUE:
                for result in operation.results:
                    self._sources[result] += [x for x in operation.operands if x.type.pointee]

    def of(self, pointer: Value) -> list[int]:
        """The parameters' numbers, or none if it cannot be told."""
        found, seen, waiting = [], {pointer}, [pointer]
        while waiting:
            if (value := waiting.pop()) in self._numbers:
                found.append(self._numbers[value])
            elif not self._sources[value]:
                return []
            waiting += set(self._sources[value]) - seen
            seen.update(self._sources[value])
        return sorted(found)

    def _follow_branches(self, operation: Operation) -> None:
        """Their lists of values line up at the end."""
        bodies = list(itertools.chain(*operation.regions))
        given = [body.operations[-1].operands for body in bodies if operation.results]
        given += [operation.operands] * (operation.name == "scf.for")
        for taken in (operation.results, bodies[0].arguments):
            for values in given:
                for value, source in zip(reversed(taken), reversed(values), strict=False):
                    self._sources[value].append(source)
