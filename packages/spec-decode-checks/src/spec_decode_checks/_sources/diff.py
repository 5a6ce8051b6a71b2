"""All that differs between two sources and could matter, and which of it ran."""

import ast
import json
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from .._line_probe import RAN, WATCHED
from .._model.report import ChangedLines
from .changes import UNSEEN_BOUNDARY, Change, ChangedFile, is_compiled_by_numba
from .hunks import Edit, edits
from .reach import ENGINE_ARGUMENTS, Hints
from .reading import COMPILED_FROM, PACKAGE, Source

_NO_CODE = re.compile(r"(\.(md|rst|pyi|typed|orig|rej|sw.)|~|/(README|LICENSE|\.)[^/]*)$")
_C_LIKE = re.compile(r"\.(c|cc|cpp|cu|cuh|h|hip|hpp|inl|rs)$")
_STRING_OR_COMMENT = re.compile(rb'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
# Such code runs once, so in a warm-up or never.
_OF_THE_START = re.compile("warmup|dummy|profile| __init__|@[\\w.]*cache")
_NOT_COMPILED = "two builds, as --candidate-python and --reference-python (nothing is compiled)"


class Diff:
    def __init__(self, reference: Source, candidate: Source, built: Collection[str]) -> None:
        old, new = reference.files, candidate.files
        self._python: dict[str, ChangedFile] = {}
        self._others: dict[str, tuple[str, str]] = {}  # what is said of each, and what it needs
        # A wheel lacks what it was compiled from.
        has_both = reference.commit or all(
            any(name.startswith(COMPILED_FROM) for name in files) for files in (old, new)
        )
        for name in sorted(old.keys() | new.keys()):
            is_compared = has_both or name.startswith(f"{PACKAGE}/")
            if old.get(name) != new.get(name) and is_compared and name not in built:
                self._add(name, old.get(name), new.get(name))
        self._old, self._new = old, new

    def edits(self) -> list[Edit]:
        """Those that reverting could make a difference to."""
        names = (n for n in (*self._python, *self._others) if n.startswith(f"{PACKAGE}/"))
        found = (edit for n in names for edit in edits(n, self._old.get(n), self._new.get(n)))
        return [edit for edit in found if edit.is_code]

    def with_probes(self) -> dict[str, ast.Module]:
        return {name: file.with_probes() for name, file in self._python.items()}

    @property
    def kernel_files(self) -> list[str]:
        return [name for name in self._python if b"triton.jit" in self._new[name]]

    def watch(self, tree: Path) -> None:
        names = [*self.kernel_files, *(name for name in self._others if not name.endswith(".py"))]
        (tree / WATCHED).write_text(json.dumps({f"{tree}/{name}": name for name in names}), "utf-8")
        (tree / RAN).touch()

    def account(self, notes: bytes, had: Sequence[str], sees_kernels: bool) -> list[ChangedLines]:
        """`notes` are the probes', and `had` is from `hints_met`."""
        entries = [json.loads(line) for line in notes.splitlines()]
        judged, at_all = {key for key, warms_up in entries if not warms_up}, dict(entries).keys()
        hints = Hints(had, self._new.get(ENGINE_ARGUMENTS, b""))
        found: list[ChangedLines] = []
        for name, file in self._python.items():
            for change in file.changes:
                keys = {change.key, *(f"{name}:{line}" for line in change.lines)}
                warmed_up = bool(keys & at_all)
                ran = bool(
                    keys & judged or (warmed_up and _OF_THE_START.search(name + change.scope))
                )
                if change.term:
                    if ran or not found[-1].ran:
                        continue
                    found.pop()
                reach = "" if ran else _reach(name, change, hints, warmed_up, sees_kernels)
                text = "removed: " * change.is_removal + change.text
                found.append(ChangedLines(name, change.first, change.last, ran, text, reach))
        for name, (text, needs) in self._others.items():
            reach = "" if name in at_all else needs or hints.what_would_reach([name])
            found.append(ChangedLines(name, 0, 0, name in at_all, text, reach))
        return list(_joined(sorted(found, key=lambda lines: (lines.file, lines.first))))

    def _add(self, name: str, old: bytes | None, new: bytes | None) -> None:
        is_a_test = re.search(r"(^|/)tests?/", name) and not name.startswith(f"{PACKAGE}/")
        if _NO_CODE.search(name) or is_a_test or _plain(name, old) == _plain(name, new):
            return
        if not name.startswith(f"{PACKAGE}/"):
            self._others[name] = "C++, or another input of the build", _NOT_COMPILED
        elif new is None:
            self._others[name] = "removed", "a test that nothing imports or reads it any more"
        elif not name.endswith(".py"):
            self._others[name] = "a data file", ""
        else:
            try:
                file = ChangedFile(name, old or b"", new)
            except (SyntaxError, ValueError) as error:
                self._others[name] = f"not valid Python: {error}", ""
            else:
                self._python |= {name: file} if file.changes else {}


def _plain(name: str, content: bytes | None) -> object:
    """Without what a checkout or a comment can change."""
    if content is not None and _C_LIKE.search(name):
        return _STRING_OR_COMMENT.sub(lambda found: found[1] or b" ", content).split()
    if content is not None and not name.startswith(f"{PACKAGE}/"):
        return re.sub(rb"(?m)(^|\s)#\s.*", b"", content).split()
    return content if content is None else content.replace(b"\r\n", b"\n")


def _reach(name: str, change: Change, hints: Hints, warmed_up: bool, sees: bool) -> str:
    if is_compiled_by_numba(change.scope):
        return "a test of your own: lines that numba compiles cannot be seen"
    if (is_a_kernel := "triton.jit" in change.scope) and not sees:
        return "an emulated GPU, which shows a kernel's lines: `interpreted-vllm run`"
    if change.needs == UNSEEN_BOUNDARY:
        return UNSEEN_BOUNDARY
    clues = [change.term, *reversed(change.guards), change.scope, name, change.text]
    hint = hints.what_would_reach(clues)
    guard = f"it is under `if {change.guards[-1]}`" if change.guards else ""
    needs = "" if is_a_kernel else change.needs
    why = "only vLLM's warm-up ran it" if warmed_up else needs or guard
    return hint + f" ({why})" * bool(why)


def _joined(found: Sequence[ChangedLines]) -> Iterator[ChangedLines]:
    """Neighbours that fared alike are one entry, with what the first needs."""
    last = None
    for each in found:
        alike = last and (last.file, last.ran) == (each.file, each.ran)
        if last and alike and each.first <= last.last + 2:
            last = replace(last, last=max(last.last, each.last))
        else:
            yield from [last] if last else []
            last = each
    yield from [last] if last else []
