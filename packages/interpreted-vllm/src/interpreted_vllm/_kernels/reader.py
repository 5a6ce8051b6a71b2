"""Read the text of a Triton module into functions, blocks and operations.

Triton's Python bindings show neither constants nor branch targets, so the text is the source. The
bindings supply the type of each result, which the text spells differently for each operation.
"""

import itertools
import re
from collections import ChainMap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from .types import Type, parse_type

_VALUE = r"%[\w.$-]+(?:#\d+)?"
_STRING = r'"(?:[^"\\]|\\.)*"'
_STATEMENT = re.compile(rf'(?:({_VALUE}[^=]*) = )?"?([\w.]+)"?(.*)')
_SYMBOL = re.compile(rf"@({_STRING}|[\w.$-]+)")


@dataclass(eq=False)
class Value:
    type: Type = Type((), "")  # noqa: RUF009 (immutable)


@dataclass(eq=False)
class BasicBlock:
    label: str = ""
    arguments: list[Value] = field(default_factory=list)
    operations: list["Operation"] = field(default_factory=list)


Region = list[BasicBlock]


@dataclass(eq=False)
class Operation:
    name: str
    text: str  # what follows the name, for its attributes
    operands: list[Value]
    results: list[Value] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)

    def attribute(self, pattern: str) -> str:
        found = re.search(pattern, self.text)
        assert found, f"no {pattern} in {self.name}{self.text}"
        return found[1]

    @property
    def symbol(self) -> str:
        return self.attribute(_SYMBOL.pattern)

    @property
    def axis(self) -> int:
        return int(self.attribute(r"axis = (\d+)"))

    @property
    def message(self) -> str:
        """The IR escapes a string's bytes as a backslash and hex."""
        escaped = self.attribute(f"({_STRING})")[1:-1].encode()
        return re.sub(
            rb"\\(\\|\w\w)", lambda m: m[1] if len(m[1]) == 1 else bytes([int(m[1], 16)]), escaped
        ).decode()


Scope = ChainMap[str, Value]


def read_functions(text: str, result_types: Iterable[str]) -> list[Operation]:
    """`result_types` has one entry for each result, with an operation after those inside it."""
    return _Reader(text, result_types).functions()


def all_within(operations: Iterable[Operation]) -> Iterator[Operation]:
    for operation in operations:
        yield operation
        for block in itertools.chain(*operation.regions):
            yield from all_within(block.operations)


class _Reader:
    def __init__(self, text: str, result_types: Iterable[str]) -> None:
        self._lines = (line.strip() for line in text.splitlines())
        self._result_types = iter(result_types)

    def functions(self) -> list[Operation]:
        [module] = self._operation(next(self._lines), Scope()).regions
        return module[0].operations

    def _define(self, name: str, scope: Scope, type_text: str | None = None) -> Value:
        scope[name] = value = Value()
        if type_text is not None:
            value.type = parse_type(type_text)
        return value

    def _declared(self, text: str, scope: Scope) -> list[Value]:
        declarations = re.findall(rf"({_VALUE}): ((?:[^\s,)<]|<[^>]*>)+)", text)
        return [self._define(name, scope, type_text) for name, type_text in declarations]

    def _operation(self, line: str, scope: Scope) -> Operation:
        statement = _STATEMENT.fullmatch(line)
        assert statement, f"cannot read {line!r}"
        results, name, text = statement.groups()
        bare, inner = re.sub(_STRING, "", text), scope.new_child()
        if name == "tt.func":
            operation, arguments = Operation(name, text, []), self._declared(bare, inner)
        else:
            # A loop names its variables in its header, each with its first value.
            bound = re.findall(rf"({_VALUE}) = ({_VALUE})", bare)
            used = re.findall(_VALUE, re.sub(rf"{_VALUE} = ", "", bare))
            operation = Operation(name, text, [scope[value] for value in used])
            arguments = [self._define(variable, inner) for variable, _ in bound]
            for argument, (_, first) in zip(arguments, bound, strict=True):
                argument.type = scope[first].type
        while line.endswith("{"):
            blocks, line = self._region(arguments, inner)
            operation.regions.append(blocks)
            arguments, inner = [], scope.new_child()
        for result, count in re.findall(rf"({_VALUE})(?::(\d+))?", results or ""):
            for part in [f"{result}#{n}" for n in range(int(count))] if count else [result]:
                operation.results.append(self._define(part, scope, next(self._result_types)))
        return operation

    def _region(self, arguments: list[Value], scope: Scope) -> tuple[list[BasicBlock], str]:
        """Return the blocks, and the line that closed them."""
        blocks = [BasicBlock(arguments=arguments)]
        while not (line := next(self._lines)).startswith("}"):
            if label := re.match(r"\^\w+", line):
                if not blocks[-1].operations:
                    blocks.pop()
                blocks.append(BasicBlock(label[0], self._declared(line, scope)))
            else:
                blocks[-1].operations.append(self._operation(line, scope))
        return blocks, line
