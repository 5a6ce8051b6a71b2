"""Turn a Triton module into Python source, with one function for each block."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence

from .expressions import GRID, axis_of, expression
from .reader import Block, Operation, Value, read_functions

_NAMES = re.compile(rf"\b(?:v\d+|{'|'.join(GRID)})\b")
_EXITS = ("scf.yield", "scf.condition", "tt.return", "tt.reduce.return", "tt.scan.return")
_UFUNCS = {
    **dict.fromkeys(("arith.addf", "arith.addi"), "add"),
    **dict.fromkeys(("arith.mulf", "arith.muli"), "multiply"),
    **dict.fromkeys(("arith.maxsi", "arith.maximumf"), "maximum"),
    **dict.fromkeys(("arith.minsi", "arith.minimumf"), "minimum"),
    "arith.maxnumf": "fmax",
    "arith.minnumf": "fmin",
}
# The combining function of `tl.argmax`, as `_outline` spells it.
_FIRST_LARGEST = (
    "cmpf oeq 0 2; cmpi slt 1 3; andi 4 5; cmpf ogt 0 2; ori 7 6; "
    "select 8 0 2; select 8 1 3; return 9 10"
)


def translate(text: str, result_types: Iterable[str]) -> str:
    """The source defines `kernel`, and what `launch.Kernel` needs to know about it."""
    functions = read_functions(text, result_types)
    [entry] = [function for function in functions if function.text.startswith(" public")]
    operations = list(_all_within(functions))
    source = _Source(functions)
    used = {operand for operation in operations for operand in operation.operands}
    # Such programs may wait for each other, which they cannot do in lockstep.
    one_by_one = any(
        (operation.name.startswith("tt.atomic") and operation.results[0] in used)
        or "isVolatile = true" in operation.text
        for operation in operations
    )
    sizes = [math.prod(value.type.shape) for operation in operations for value in operation.results]
    parameters = [(v.type.element, v.type.pointee) for v in entry.regions[0][0].arguments]
    return "\n".join(
        [
            *source.lines,
            f"kernel = {source.function_names[entry.symbol]}",
            f"PARAMETERS = {parameters}",
            f"LARGEST_BLOCK = {max(sizes, default=1)}",
            f"ONE_BY_ONE = {one_by_one}",
        ]
    )


class _Source:
    def __init__(self, functions: Sequence[Operation]) -> None:
        self.lines: list[str] = []
        self.function_names = {f.symbol: f"function{n}" for n, f in enumerate(functions)}
        self._constants: set[str] = set()
        self._numbers = itertools.count()
        self._blocks: dict[str, Block] = {}
        self._defined: dict[Block, tuple[str, list[str]]] = {}
        for function in functions:
            [blocks] = function.regions
            self._blocks = {block.label: block for block in blocks}
            statements, _ = self._statements(blocks[0])
            parameters = [*_names(blocks[0].arguments), *GRID]
            self._define(self.function_names[function.symbol], parameters, statements)

    def _define(self, name: str, parameters: Sequence[str], statements: Sequence[str]) -> None:
        self.lines += [f"def {name}({', '.join(parameters)}):", *(f"    {s}" for s in statements)]

    def _regions(self, *blocks: Block) -> tuple[list[str], list[str]]:
        """Define a function for each block. All take the same outer values, which are returned."""
        bodies = [self._statements(block) for block in blocks]
        outer = sorted({name for _, needs in bodies for name in needs})
        names = [f"region{next(self._numbers)}" for _ in blocks]
        for name, block, (statements, _) in zip(names, blocks, bodies, strict=True):
            self._define(name, [*_names(block.arguments), *outer], statements)
        return names, outer

    def _statements(self, block: Block) -> tuple[list[str], set[str]]:
        """Return the block's code, and the outer values that it needs."""
        steps: list[tuple[list[Value], str, set[str]]] = []
        for operation in block.operations:
            code, results = self._code(operation), operation.results
            # Strings come from print and assert, and may hold anything.
            needs = set(_NAMES.findall(re.sub(r"""(['"])(?:(?!\1)[^\\]|\\.)*\1""", "", code)))
            needs -= self._constants
            if operation.regions or operation.name == "tt.call":
                code = f"[{', '.join(_names(results))}] = {code}"
            elif results:
                code = f"{', '.join(_names(results))} = {code}"
            if results and not needs and not operation.regions and operation.name != "tt.load":
                self._constants.update(_names(results))
                self.lines.append(code)
            else:
                steps.append((results, code, needs))

        blocks_made = {v.name for results, _, _ in steps for v in results if v.type.shape}
        statements: list[str] = []
        if not steps or not steps[-1][1].startswith("return "):
            statements.append("return ()")
        needed: set[str] = set()
        for results, code, needs in reversed(steps):
            # Freed at their last use, large blocks stay within the processor's cache.
            if statements and (done := (needs - needed) & blocks_made):
                statements.append(f"del {', '.join(sorted(done))}")
            statements.append(code)
            needed = needed - set(_names(results)) | needs
        return statements[::-1], needed - set(_names(block.arguments))

    def _code(self, operation: Operation) -> str:
        x, bodies = _names(operation.operands), [blocks[0] for blocks in operation.regions]
        match operation.name:
            case name if name in _EXITS:
                return f"return {_tuple(x)}"
            case "tt.call":
                return f"{self.function_names[operation.symbol]}({', '.join([*x, *GRID])})"
            case "cf.br":
                [(target, values)] = self._successors(operation, x)
                return f"return {target}(*{values})"
            case "cf.cond_br":
                targets = ", ".join(itertools.chain(*self._successors(operation, x[1:])))
                return f"return control.branch({x[0]}, {targets})"
            case "scf.if":
                sides = [self._regions(body) for body in [*bodies, Block()][:2]]
                targets = ", ".join(f"{name}, {_tuple(outer)}" for [name], outer in sides)
                return f"control.branch({x[0]}, {targets})"
            case "scf.for":
                [body], outer = self._regions(*bodies)
                bounds = ", ".join(x[:3])
                return f"control.for_loop({bounds}, {body}, {_tuple(x[3:])}, {_tuple(outer)})"
            case "scf.while":
                [test, body], outer = self._regions(*bodies)
                return f"control.while_loop({test}, {body}, {_tuple(x)}, {_tuple(outer)})"
            case "tt.reduce" | "tt.scan":
                return self._reduction(operation, bodies[0])
        return expression(operation)

    def _successors(self, operation: Operation, operands: list[str]) -> Iterator[tuple[str, str]]:
        """Triton jumps only forward, for an early return, so a jump can be a call."""
        remaining = iter(operands)
        for label in re.findall(r"\^\w+", operation.text):
            block = self._blocks[label]
            if block not in self._defined:
                [name], outer = self._regions(block)
                self._defined[block] = name, outer
            name, outer = self._defined[block]
            yield name, _tuple([*itertools.islice(remaining, len(block.arguments)), *outer])

    def _reduction(self, operation: Operation, body: Block) -> str:
        x, axis = _names(operation.operands), axis_of(operation)
        shape, element, _ = operation.operands[0].type
        is_scan, reverse = operation.name == "tt.scan", "reverse = true" in operation.text
        outline, first = _outline(body), body.operations[0].name
        # NumPy would add up 16-bit floats one by one, and one-bit integers as booleans.
        is_wide = element[1:] in ("32", "64")
        is_ufunc = first in _UFUNCS and re.fullmatch(r"\w+ (0 1|1 0); return 2", outline)
        if is_ufunc and is_wide and not reverse:
            method = f"np.{_UFUNCS[first]}.{'accumulate' if is_scan else 'reduce'}"
            return f"[{method}(whole({x[0]}, {shape}), {axis + 1}, {element})]"
        [combine], outer = self._regions(body)
        common = f"{combine}, {shape}, {axis}"
        if is_scan:
            return f"reductions.scan({common}, {reverse}, {_tuple(x)}, {_tuple(outer)})"
        if outline == _FIRST_LARGEST:
            return f"reductions.first_largest({common}, {_tuple(x)})"
        return f"reductions.reduce({common}, {_tuple(x)}, {_tuple(outer)})"


def _outline(block: Block) -> str:
    """The block's operations, with its values numbered, to recognise a well-known function."""
    values = [*block.arguments, *(v for operation in block.operations for v in operation.results)]
    numbers = {value: str(number) for number, value in enumerate(values)}
    return "; ".join(
        " ".join(
            [
                operation.name.rpartition(".")[2],
                *re.findall(r"^ (\w+),", operation.text),
                *(numbers.get(operand, "outer") for operand in operation.operands),
            ]
        )
        for operation in block.operations
    )


def _all_within(operations: Iterable[Operation]) -> Iterator[Operation]:
    for operation in operations:
        yield operation
        for block in itertools.chain(*operation.regions):
            yield from _all_within(block.operations)


def _names(values: Iterable[Value]) -> list[str]:
    return [value.name for value in values]


def _tuple(names: Iterable[str]) -> str:
    return f"({''.join(f'{name}, ' for name in names)})"
