"""What a translated kernel and its launcher agree on, and the LLVM code around a program."""

import enum
from typing import NamedTuple

from .blocks import Block, BlockCode
from .code import Scalar, literal


class Status(enum.IntEnum):
    """The first word of a program's scratch memory. From FAILED on, it numbers a failure."""

    DONE = 0
    WAITING = 1
    WAITING_AFTER_PROGRESS = 2
    INTERRUPTED = 3  # a signal's handler has raised
    STRAY = 4  # it would have left its memory
    FAILED = 5


class Access(NamedTuple):
    """One of a kernel's loads, stores or atomics."""

    kind: str
    size: int  # of an element
    origins: list[int]  # the parameters that its pointer may be computed from
    window: int
    file: str  # relative to the kernel's own file
    line: int


class Translation(NamedTuple):
    llvm: str
    parameters: list[tuple[str, str | None]]  # each one's element, and what it points to
    scratch_bytes: int
    waits: bool  # whether its programs may wait for each other
    failures: list[str]
    prints: list[tuple[str, str, list[int]]]  # prefix, element, shape
    accesses: list[Access]
    takes_addresses: bool  # whether it turns pointers into numbers
    statements: list[tuple[str, ...]]  # for each flag, the places of those that set it


# The arguments are 8 bytes each: the grid's three lengths, the functions that print and that move
# a window, the statements' flags, the launch, the kernel's own, and each window's start and size.
PRINTER, MOVER, FLAGS, LAUNCH, FIRST_PARAMETER = range(3, 8)
# A program that waits keeps its scalars between these bytes of its scratch memory.
_FRAME, _FRAME_END = 64, 64 * 1024
_ARGUMENTS, _SCRATCH = Scalar("ptr", "%arguments"), Scalar("ptr", "%scratch")
_NUMBER = Scalar("i64", "%number")

_COMMON = """
!0 = distinct !{}
!1 = !{!"llvm.loop.parallel_accesses", !0}
!2 = distinct !{!2, !1}
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()
@steps = internal global i32 0

; Now and then, let other threads run, and let Ctrl-C end a kernel that hangs.
define internal i1 @may_go_on() {
  %before = load i32, ptr @steps
  %now = add i32 %before, 1
  store i32 %now, ptr @steps
  %phase = and i32 %now, 1023
  %due = icmp eq i32 %phase, 0
  br i1 %due, label %check, label %skip
check:
  %thread = call ptr @PyEval_SaveThread()
  call void @PyEval_RestoreThread(ptr %thread)
  %raised = call i32 @PyErr_CheckSignals()
  %quiet = icmp eq i32 %raised, 0
  ret i1 %quiet
skip:
  ret i1 true
}
"""
_WHOLE_GRID = """
define void @ENTRY_run(ptr %arguments, ptr %scratch) {
entry:
  %grid = load <3 x i64>, ptr %arguments, align 1
  %width = extractelement <3 x i64> %grid, i32 0
  %height = extractelement <3 x i64> %grid, i32 1
  %depth = extractelement <3 x i64> %grid, i32 2
  %plane = mul i64 %width, %height
  %count = mul i64 %plane, %depth
  br label %next
next:
  %number = phi i64 [0, %entry], [%following, %next]
  call ptr @ENTRY_start(ptr %arguments, ptr %scratch, i64 %number) noinline
  %following = add i64 %number, 1
  %status = load i32, ptr %scratch
  %done = icmp eq i32 %status, 0
  %more = icmp ult i64 %following, %count
  %again = and i1 %done, %more
  br i1 %again, label %next, label %end
end:
  ret void
}
"""
_RESUME = """
declare void @llvm.coro.resume(ptr)
define void @ENTRY_resume(ptr %program) {
  call void @llvm.coro.resume(ptr %program)
  ret void
}
"""


class Program(BlockCode):
    """The function that runs one program. If it may wait for others, it is a coroutine."""

    def __init__(self, parameters: int, *, waits: bool, may_misalign: bool) -> None:
        super().__init__(_FRAME_END if waits else _FRAME)
        self._first_window = FIRST_PARAMETER + parameters
        self.waits, self.may_misalign = waits, may_misalign
        self.accesses: list[Access] = []
        self.failures: list[str] = []
        self.prints: list[tuple[str, str, list[int]]] = []
        self.statements: dict[tuple[str, ...], int] = {}
        self._handle = Scalar("ptr", "null")
        if waits:
            self._begin_coroutine()
        self.note_progress()
        self.grid = [self.argument(axis, "i64") for axis in range(3)]
        self.ids, rest = [], _NUMBER
        for length in self.grid:
            self.ids.append(self.op("urem", rest, length))
            rest = self.op("udiv", rest, length)
        self.allow_interruption()

    def argument(self, index: int, type: str) -> Scalar:
        return self.load(type, self.address(_ARGUMENTS, "i64", literal("i64", index)))

    def window(self, number: int) -> Scalar:
        return self.address(_ARGUMENTS, "i64", literal("i64", self._first_window + 2 * number))

    def ask_for_a_window(self, site: Scalar, address: Scalar) -> None:
        """The question stays behind the status, for the error if there is to be one."""
        for index, word in enumerate((site, address, _NUMBER), 1):
            self.store(word, self.address(_SCRATCH, "i64", literal("i64", index)))
        function, launch = self.argument(MOVER, "ptr").name, self.argument(LAUNCH, "ptr")
        self.line(f"call void {function}({launch}, {site}, {address})")

    def require(self, condition: Block, message: str) -> None:
        holds = self.variable("i1")
        self.store(literal("i1", 1), holds)
        with self.each(condition.type.shape) as place:
            self.store(
                self.op("and", self.load("i1", holds), self.element(condition, place)), holds
            )
        self.end_unless(self.load("i1", holds), Status.FAILED + len(self.failures))
        self.failures.append(message)

    def print(self, prefix: str, block: Block | None) -> None:
        values = self.fill(self.buffer(block.type), block).address if block else "ptr null"
        site, function = len(self.prints), self.argument(PRINTER, "ptr").name
        self.line(f"call void {function}(i64 {site}, {values}, {', '.join(map(str, self.ids))})")
        shape, element, _ = block.type if block else ((0,), "i1", None)
        self.prints.append((prefix, element, list(shape)))

    def note_statements(self, places: tuple[str, ...]) -> None:
        flag = literal("i64", self.statements.setdefault(places, len(self.statements)))
        self.store(literal("i8", 1), self.address(self.argument(FLAGS, "ptr"), "i8", flag))

    def allow_interruption(self) -> None:
        self.end_unless(self.value("i1", "call i1 @may_go_on()"), Status.INTERRUPTED)

    def note_progress(self) -> None:
        self._set_status(Status.WAITING_AFTER_PROGRESS)

    def wait(self) -> None:
        """Let the other programs run."""
        state = self.call("i8", "llvm.coro.suspend", Scalar("token", "none"), literal("i1", 0))
        self.line(f"switch {state}, label %leave [i8 0, label %{(resumed := self.label())}]")
        self.start(resumed)
        self._set_status(Status.WAITING)

    def finish(self) -> str:
        self._set_status(Status.DONE)
        self.enter("leave")
        if self.waits:
            self.call(
                "i1", "llvm.coro.end", self._handle, literal("i1", 0), Scalar("token", "none")
            )
        self.line(f"ret {self._handle}")
        kind = "presplitcoroutine" if self.waits else ""
        return "\n".join(
            [
                _COMMON,
                _RESUME if self.waits else _WHOLE_GRID,
                *self.declarations,
                f"define ptr @ENTRY_start(ptr %arguments, ptr %scratch, i64 %number) {kind} {{",
                *self.entry,
                *self.levels[0],
                "}",
            ]
        )

    def _begin_coroutine(self) -> None:
        nothing = [Scalar("ptr", "null")] * 3
        token = self.call("token", "llvm.coro.id", literal("i32", 64), *nothing)
        frame = self.address(_SCRATCH, "i8", literal("i64", _FRAME))
        self._handle = self.call("ptr", "llvm.coro.begin", token, frame)
        fits = self.op("icmp ule", self.call("i64", "llvm.coro.size.i64"), _FRAME_END - _FRAME)
        self.end_unless(fits, Status.FAILED)
        self.failures.append("interpreted-vllm has no room for this many scalars across a barrier")

    def _set_status(self, status: int) -> None:
        self.store(literal("i32", status), _SCRATCH)

    def end_unless(self, condition: Scalar, status: int) -> None:
        ending, going_on = self.label(), self.label()
        self.line(f"br {condition}, label %{going_on}, label %{ending}")
        self.start(ending)
        self._set_status(status)
        self.jump("leave")
        self.start(going_on)
