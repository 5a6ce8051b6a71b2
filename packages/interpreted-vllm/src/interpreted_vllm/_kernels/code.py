"""Write the body of one LLVM function, as text."""

import itertools
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

_CACHE_LINE = 64
_NAME = re.compile(r"(?<=%)[\w.]+|^\w+(?=:$)", re.MULTILINE)


class Scalar(NamedTuple):
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


Operand = Scalar | float


def literal(type: str, number: float) -> Scalar:
    if type == "float":
        [number] = struct.unpack("f", struct.pack("f", number))
    if type in ("float", "double"):
        return Scalar(type, f"0x{struct.pack('>d', number).hex()}")
    return Scalar(type, str(int(number)))


def _like(first: Scalar, operand: Operand) -> Scalar:
    return operand if isinstance(operand, Scalar) else literal(first.type, operand)


class Code:
    """Each open loop has its own lines, so that what does not vary can be put in front of it."""

    def __init__(self, first_free_byte: int) -> None:
        self.declarations: dict[str, None] = {}
        self.entry: list[str] = []
        self.levels: list[list[str]] = [[]]
        self.level = 0
        self.scratch_bytes = self._free_byte = first_free_byte
        self._numbers = itertools.count()
        self._types = {"%scratch": "ptr", "%arguments": "ptr", "%number": "i64"}
        self._functions: dict[str, str] = {}

    def line(self, text: str) -> None:
        self.levels[self.level].append(text)

    def value(self, type: str, text: str) -> Scalar:
        self.line(f"{(name := f'%{self.label()}')} = {text}")
        self._types[name] = type
        return Scalar(type, name)

    def op(self, name: str, x: Scalar, y: Operand) -> Scalar:
        type = "i1" if "cmp" in name else x.type
        return self.value(type, f"{name} {x}, {_like(x, y).name}")

    def select(self, condition: Scalar, x: Operand, otherwise: Scalar) -> Scalar:
        return self.value(otherwise.type, f"select {condition}, {_like(otherwise, x)}, {otherwise}")

    def cast(self, name: str, x: Scalar, type: str) -> Scalar:
        return x if x.type == type else self.value(type, f"{name} {x} to {type}")

    def call(self, type: str, function: str, *arguments: Scalar) -> Scalar:
        types = ", ".join(argument.type for argument in arguments)
        self.declarations[f"declare {type} @{function}({types})"] = None
        return self.value(type, f"call {type} @{function}({', '.join(map(str, arguments))})")

    def intrinsic(self, name: str, x: Scalar, *others: Operand) -> Scalar:
        suffix = {"float": "f32", "double": "f64"}.get(x.type, x.type)
        return self.call(x.type, f"llvm.{name}.{suffix}", x, *(_like(x, y) for y in others))

    def address(self, base: Scalar, type: str, index: Scalar) -> Scalar:
        return self.value("ptr", f"getelementptr {type}, {base}, {index}")

    def load(self, type: str, address: Scalar) -> Scalar:
        if type == "i1":  # a byte in memory
            return self.op("icmp ne", self.load("i8", address), 0)
        return self.value(type, f"load {type}, {address}, align 1, !llvm.access.group !0")

    def store(self, x: Scalar, address: Scalar) -> None:
        stored = self.cast("zext", x, "i8") if x.type == "i1" else x
        self.line(f"store {stored}, {address}, align 1, !llvm.access.group !0")

    def variable(self, type: str) -> Scalar:
        self.entry.append(f"%{(name := self.label())} = alloca {'i8' if type == 'i1' else type}")
        self._types[f"%{name}"] = "ptr noalias"
        return Scalar("ptr", f"%{name}")

    def reserve(self, size: int) -> Scalar:
        """Room in the program's scratch memory, until the innermost `scope` ends."""
        name = f"%{self.label()}"
        self.entry.append(f"{name} = getelementptr i8, ptr %scratch, i64 {self._free_byte}")
        self._free_byte += size + -size % _CACHE_LINE
        self.scratch_bytes = max(self.scratch_bytes, self._free_byte)
        self._types[name] = "ptr noalias"
        return Scalar("ptr", name)

    @contextmanager
    def outlined(self) -> Iterator[None]:
        """Make a function of these lines, which others that are the same share.

        LLVM's time grows with the square of a function's loops, and top-k has over a thousand.
        """
        outer = self.entry, self.levels, self.level
        self.entry, self.levels, self.level = [], [[]], 0
        yield
        entry, [lines] = self.entry, self.levels
        self.entry, self.levels, self.level = outer
        text = "\n".join([*entry, *lines])
        if "%leave" in text:  # it may end the whole program
            self.entry += entry
            self.levels[self.level] += lines
            return
        names = {name: f"v{n}" for n, name in enumerate(dict.fromkeys(_NAME.findall(text)))}
        own = set(re.findall(r"(?m)^%?([\w.]+)(?: =|:$)", text))
        needed = {name: self._types[f"%{name}"] for name in names if name not in own}
        parameters = ", ".join(f"{type} %{names[name]}" for name, type in needed.items())
        body = _NAME.sub(lambda name: names[name[0]], text)
        definition = f"({parameters}) noinline {{\n{body}\nret void\n}}"
        function = self._functions.setdefault(definition, f"@f{len(self._functions)}")
        self.declarations[f"define internal void {function}{definition}"] = None
        self.line(f"call void {function}({', '.join(f'{t} %{n}' for n, t in needed.items())})")

    @contextmanager
    def scope(self) -> Iterator[None]:
        free_byte = self._free_byte
        yield
        self._free_byte = free_byte

    def label(self) -> str:
        return f"t{next(self._numbers)}"

    def start(self, label: str) -> None:
        self.line(f"{label}:")

    def jump(self, label: str) -> None:
        self.line(f"br label %{label}")

    def enter(self, label: str) -> None:
        self.jump(label)
        self.start(label)

    def leave_unless(self, condition: Scalar, label: str) -> None:
        self.line(f"br {condition}, label %{(next := self.label())}, label %{label}")
        self.start(next)

    @contextmanager
    def when(self, condition: Scalar | None) -> Iterator[None]:
        end = self.label()
        self.leave_unless(condition or literal("i1", 1), end)
        yield
        self.enter(end)

    @contextmanager
    def loop(self, count: Operand, *, independent: bool = False) -> Iterator[Scalar]:
        """Count from 0, at least once. Independent iterations may be done as one vector."""
        before, head, latch, end = (self.label() for _ in range(4))
        index = Scalar("i64", f"%{head}.index")
        self._types[index.name] = "i64"
        self.levels.append([])
        self.level += 1
        self.enter(before)
        self.enter(head)
        self.line(f"{index.name} = phi i64 [0, %{before}], [%{latch}.next, %{latch}]")
        yield index
        self.enter(latch)
        self.line(f"%{latch}.next = add nuw nsw {index}, 1")
        again = self.op("icmp ult", Scalar("i64", f"%{latch}.next"), count)
        hint = ", !llvm.loop !2" if independent else ""
        self.line(f"br {again}, label %{head}, label %{end}{hint}")
        self.start(end)
        self.level -= 1
        self.levels[-2].extend(self.levels.pop())
