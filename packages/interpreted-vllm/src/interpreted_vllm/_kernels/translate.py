"""Turn a Triton module into an LLVM module: its operations in order, its branches and its loops."""

import itertools
import re
from collections.abc import Callable, Iterable, Sequence

from .._errors import unsupported
from . import bounds, elementwise, memory, reductions, shapes
from .blocks import Block, Place, uniform
from .code import Scalar
from .fusion import Fusion
from .live_rows import LiveRows
from .origins import Origins
from .program import FIRST_PARAMETER, Access, Program, Translation
from .reader import BasicBlock, Operation, Value, all_within, read_functions
from .types import DTYPES, llvm_type

# A print that starts with this marks a statement, whose place follows.
STATEMENT = "interpreted-vllm statement "
_WITHOUT_EFFECT = ("ttg.barrier", "gpu.barrier", "llvm.intr.assume")
_KINDS = {"tt.load": "loads", "tt.store": "stores"}


def translate(
    text: str, result_types: Iterable[str], lines: Iterable[tuple[str, int]] = ()
) -> Translation:
    """`lines` has the file and line of each load, store and atomic, in the order of the text."""
    functions = read_functions(text, result_types)
    [entry] = [function for function in functions if function.text.startswith(" public")]
    parameters = entry.regions[0][0].arguments
    translator = _Translator(functions, entry, lines)
    code = translator.code
    arguments = [
        uniform(value.type, code.argument(index, llvm_type(value.type.element)))
        for index, value in enumerate(parameters, FIRST_PARAMETER)
    ]
    translator.call(entry, arguments, [])
    return Translation(
        code.finish(),
        [(value.type.element, value.type.pointee) for value in parameters],
        code.scratch_bytes,
        code.waits,
        code.failures,
        code.prints,
        code.accesses,
        takes_addresses=any(each.name == "tt.ptr_to_int" for each in all_within(functions)),
        statements=list(code.statements),
    )


class _Translator:
    def __init__(
        self, functions: list[Operation], entry: Operation, lines: Iterable[tuple[str, int]]
    ) -> None:
        parameters = entry.regions[0][0].arguments
        self._functions = {function.symbol: function for function in functions}
        self._fusion, self._origins = Fusion(functions), Origins(functions, parameters)
        self._blocks: dict[Value, Block] = {}
        operations = list(all_within(functions))
        accesses = [operation for operation in operations if operation.name in memory.MASKS]
        self._lines = dict(zip(accesses, lines, strict=False))
        self._spare_windows = itertools.count(len(parameters))
        # The launch checks the pointers that are passed.
        casts_pointers = any(
            operation.name in ("tt.int_to_ptr", "tt.bitcast") and operation.results[0].type.pointee
            for operation in operations
        )
        waits = any(map(self._polls, operations))
        self.code = Program(len(parameters), waits=waits, may_misalign=casts_pointers)
        self._rows = LiveRows(self.code, entry)

    def call(self, function: Operation, x: list[Block], results: list[Value]) -> list[Block]:
        """Inline the function. Triton jumps only forward, for an early return."""
        code, [blocks] = self.code, function.regions
        returned, end = self._buffers(results), code.label()
        targets = {b.label: (code.label(), self._buffers(b.arguments)) for b in blocks[1:]}
        with code.scope():
            for block in blocks:
                if block is not blocks[0]:
                    code.start(targets[block.label][0])
                    x = self._read(targets[block.label][1])
                values, last = iter(self._run(block, x)), block.operations[-1]
                successors = [targets[label] for label in re.findall(r"\^\w+", last.text)]
                condition = code.element(next(values)) if last.name == "cf.cond_br" else None
                for label, buffers in successors or [(end, returned)]:
                    self._assign(buffers, list(itertools.islice(values, len(buffers))))
                    if condition:
                        code.leave_unless(code.op("xor", condition, 1), label)
                        condition = None
                    else:
                        code.jump(label)
        code.start(end)
        return self._read(returned)

    def _run(self, block: BasicBlock, arguments: Sequence[Block]) -> list[Block]:
        """Returns the operands of the operation that ends the block."""
        self._blocks.update(zip(block.arguments, arguments, strict=True))
        prints = (each.message for each in block.operations if each.name == "tt.print")
        if marks := [text for text in prints if text.startswith(STATEMENT)]:
            self.code.note_statements(tuple(text.removeprefix(STATEMENT) for text in marks))
        for operation in block.operations:
            x = [self._blocks[operand] for operand in operation.operands]
            if operation.name.endswith(("yield", "condition", "return", "br")):
                return x
            for value, result in zip(operation.results, self._results(operation, x), strict=True):
                self._blocks[value] = result
                self._rows.note(value, result)
        return []

    def _results(self, operation: Operation, x: list[Block]) -> list[Block]:
        code = self.code
        match name := operation.name:
            case _ if name in _WITHOUT_EFFECT:
                return []
            case _ if name in shapes.SHAPING:
                return self._lazily(operation, x, shapes.recipes(code, operation, x))
            case _ if elementwise.is_elementwise(operation) and len(operation.results) == 1:

                def recipe(place: Place) -> Scalar:
                    operands = [code.element(y, place if y.type.shape else ()) for y in x]
                    return elementwise.compute(code, operation, operands)

                return self._lazily(operation, x, [recipe])
            case _ if name in memory.MASKS:
                rows = self._rows.unmasked(operation)
                bounds.check(code, operation, x, self._access(operation), rows)
                if name != "tt.store":
                    rows = self._rows.of(*operation.results) if name == "tt.load" else None
                return memory.access(code, operation, x, rows)
            case "tt.get_program_id" | "tt.get_num_programs":
                axis = "xyz".index(operation.attribute(r"^ ([xyz])"))
                number = (code.ids if name == "tt.get_program_id" else code.grid)[axis]
                return [uniform(operation.results[0].type, code.cast("trunc", number, "i32"))]
            case "tt.reduce":
                rows = self._rows.of(*operation.results)
                return reductions.reduce(code, operation, x, self._combining(operation), rows)
            case "tt.scan":
                return reductions.scan(code, operation, x, self._combining(operation))
            case "tt.histogram":
                return reductions.histogram(code, operation, x)
            case "tt.dot":
                return reductions.dot(code, operation, x, self._rows.of(*operation.results))
            case "tt.call":
                return self.call(self._functions[operation.symbol], x, operation.results)
            case "scf.if":
                return self._if(operation, code.element(x[0]))
            case "scf.for":
                return self._for(operation, x)
            case "scf.while":
                return self._while(operation, x)
            case "tt.assert":
                code.require(x[0], operation.message)
                return []
            case "tt.print" if operation.message.startswith(STATEMENT):
                return []
            case "tt.print":
                for block in x:
                    code.print(operation.message, block)
                if not x:
                    code.print(operation.message, None)
                return []
        raise unsupported(f"the Triton operation {name}")

    def _access(self, operation: Operation) -> Access:
        pointer = operation.operands[0]
        assert pointer.type.pointee
        size, origins = DTYPES[pointer.type.pointee].itemsize, self._origins.of(pointer)
        window = origins[0] if len(origins) == 1 else next(self._spare_windows)
        kind = _KINDS.get(operation.name, "updates")
        return Access(kind, size, origins, window, *self._lines.get(operation, (".", 0)))

    def _lazily(
        self, operation: Operation, x: list[Block], recipes: list[Callable[[Place], Scalar]]
    ) -> list[Block]:
        size = sum(block.size_of_recipe for block in x) + (operation.name not in shapes.SHAPING)
        blocks = [
            Block(result.type, recipe, size_of_recipe=size, live_rows=self._rows.of(result))
            for result, recipe in zip(operation.results, recipes, strict=True)
        ]
        if not blocks[0].type.shape or self._fusion.is_stored(operation, size):
            return [self.code.settled(block) for block in blocks]
        return blocks

    def _combining(self, operation: Operation) -> reductions.Combine:
        [[body]] = operation.regions

        def combine(values: list[Scalar]) -> list[Scalar]:
            arguments = [uniform(y.type, x) for y, x in zip(body.arguments, values, strict=True)]
            return [self.code.element(result) for result in self._run(body, arguments)]

        return combine

    def _if(self, operation: Operation, condition: Scalar) -> list[Block]:
        code, results = self.code, self._buffers(operation.results)
        otherwise, end = code.label(), code.label()
        code.leave_unless(condition, otherwise)
        for [body], following in zip(
            [*operation.regions, [BasicBlock()]], (otherwise, end), strict=False
        ):
            with code.scope():
                self._assign(results, self._run(body, []))
            code.jump(end)
            code.start(following)
        return self._read(results)

    def _for(self, operation: Operation, x: list[Block]) -> list[Block]:
        code, [[body]] = self.code, operation.regions
        counter, *carried = self._buffers(body.arguments)
        self._assign([counter, *carried], [x[0], *x[3:]])
        head, end = code.label(), code.label()
        code.enter(head)
        index = code.element(counter)
        relation = "ult" if operation.text.startswith(" unsigned") else "slt"
        code.leave_unless(code.op(f"icmp {relation}", index, code.element(x[1])), end)
        code.allow_interruption()
        with code.scope():
            self._carry(carried, self._run(body, self._read([counter, *carried])))
        code.fill(counter, uniform(counter.type, code.op("add", index, code.element(x[2]))))
        code.jump(head)
        code.start(end)
        return self._read(carried)

    def _while(self, operation: Operation, x: list[Block]) -> list[Block]:
        code, [[test], [body]] = self.code, operation.regions
        carried = self._buffers(test.arguments)
        # The body reads these too, and may need more of their rows.
        passed = [code.buffer(result.type) for result in operation.results]
        self._assign(carried, x)
        head, end = code.label(), code.label()
        code.enter(head)
        with code.scope():
            condition, *values = self._run(test, self._read(carried))
            self._assign(passed, values)
            code.leave_unless(code.element(condition), end)
            code.allow_interruption()
            if self._polls(operation):
                if any(each.name == "tt.store" for each in self._within(operation)):
                    code.note_progress()
                code.wait()
            self._assign(carried, self._run(body, self._read(passed)))
        code.jump(head)
        code.start(end)
        code.note_progress()
        return self._read(passed)

    def _polls(self, operation: Operation) -> bool:
        """Whether this is a loop that may be waiting for another program to write."""
        return operation.name == "scf.while" and any(
            each.name.startswith("tt.atomic") or re.search("isVolatile = true| = c[vg]", each.text)
            for each in self._within(operation)
        )

    def _within(self, operation: Operation) -> Iterable[Operation]:
        for each in all_within([operation]):
            yield from (
                self._within(self._functions[each.symbol]) if each.name == "tt.call" else [each]
            )

    def _buffers(self, values: Iterable[Value]) -> list[Block]:
        return [self.code.buffer(value.type, self._rows.of(value)) for value in values]

    def _read(self, buffers: Iterable[Block]) -> list[Block]:
        return [buffer if buffer.type.shape else self.code.settled(buffer) for buffer in buffers]

    def _assign(self, buffers: Sequence[Block], values: Sequence[Block]) -> None:
        for buffer, value in zip(buffers, values, strict=True):
            self.code.fill(buffer, value)

    def _carry(self, buffers: Sequence[Block], values: Sequence[Block]) -> None:
        """Assign values that may be computed from those very buffers."""
        is_safe = [value.address is not None and value not in buffers for value in values]
        pairs = zip(values, is_safe, strict=True)
        self._assign(buffers, [y if safe else self.code.settled(y) for y, safe in pairs])
