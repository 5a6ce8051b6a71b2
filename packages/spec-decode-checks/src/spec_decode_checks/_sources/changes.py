"""What changed in a Python file, and that file with a probe wherever a change can be seen to run.

The probes are in the bytecode alone. Triton reads a kernel's source, and reports its lines itself.
"""

import ast
import copy
import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from .. import _line_probe
from .syntax import (
    SOMETIMES,
    Block,
    Function,
    aligned,
    blocks,
    flat,
    header,
    hook_called,
    is_inert,
    is_pure,
    moves_a_boundary,
    statements,
    terms,
    whole,
)

_PROBE = "__line_probe__"
UNSEEN_BOUNDARY = "a test of your own: whether any value met this boundary cannot be seen"


@dataclass(kw_only=True)
class Change:
    key: str  # what its probes report
    first: int
    last: int
    text: str
    scope: str  # the classes and functions around it, with their decorators
    guards: tuple[str, ...]  # the conditions around it
    is_removal: bool = False
    lines: set[int] = field(default_factory=set)  # in a kernel, any of these shows that it ran
    needs: str = ""  # more than that its statement runs
    term: str = ""  # if this only adds to the change before it that a part's value matters


class _Place(NamedTuple):
    owner: ast.AST
    scope: str = ""
    guards: tuple[str, ...] = ()

    def within(self, node: ast.stmt, block: Block) -> "_Place":
        if isinstance(node, Function | ast.ClassDef):
            decorators = "".join(f"@{ast.unparse(each)} " for each in node.decorator_list)
            return _Place(node, f"{self.scope} {decorators}{node.name}")
        if isinstance(node, ast.If):
            test = ast.unparse(node.test)
            guard = test if block is node.body else f"not ({test})"
            return self._replace(guards=(*self.guards, guard))
        return self


class ChangedFile:
    def __init__(self, name: str, old: bytes, new: bytes) -> None:
        """Raises SyntaxError or ValueError if either is no Python."""
        self.changes: list[Change] = []
        self._name, self._tree = name, ast.parse(new)
        self._before: dict[ast.stmt, Block] = {}
        self._appended: list[tuple[Block, ast.stmt]] = []
        self._wrappers: dict[ast.AST, list[Callable[[Any], ast.expr]]] = {}
        self._compare(ast.parse(old).body, self._tree.body, _Place(self._tree))

    def with_probes(self) -> ast.Module:
        for block, probe in self._appended:
            block.append(probe)
        tree: ast.Module = _Prober(self._before, self._wrappers).visit(self._tree)
        start = sum(1 for _ in itertools.takewhile(is_inert, tree.body))
        tree.body[start:start] = _parsed(f"import {_line_probe.__name__} as {_PROBE}", tree.body[0])
        return tree

    def _compare(self, old: Block, new: Block, place: _Place) -> None:
        pairs = list(aligned(old, new))
        gone = {
            header(each) for one, other in pairs if one and not other for each in statements(one)
        }
        for number, (one, other) in enumerate(pairs):
            if one is None and other is not None:
                self._added(other, place, gone)
            elif one is not None and other is None:
                was, following = next(((a, b) for a, b in pairs[number:] if b), (one, None))
                if was is not None or isinstance(one, ast.If):  # or else it was replaced
                    self._removed(one, new, following, place)
            elif one is not None and other is not None and whole(one) != whole(other):
                for part, was_before in _differing(one, other, other).items():
                    self._changed(other, place, part, was_before)
                if header(one) != header(other):
                    self._put(self._term_probes(one, other, place), other)
                for before, after in itertools.zip_longest(blocks(one), blocks(other)):
                    if after is not None:
                        self._compare(before or [], after, place.within(other, after))

    def _added(self, node: ast.stmt, place: _Place, moved: set[Hashable]) -> None:
        self._changed(node, place, node)
        self._put(self._term_probes(None, node, place), node)
        for block in blocks(node):
            for inner in block:
                # What was only indented anew is no change.
                if not is_inert(inner) and not all(header(s) in moved for s in statements(inner)):
                    self._added(inner, place.within(node, block), moved)

    def _changed(self, node: ast.stmt, place: _Place, part: Any, old: Any = None) -> None:
        inner = [each.lineno for block in blocks(node) for each in block]
        last = max(min(inner) - 1, node.lineno) if inner else node.end_lineno or node.lineno
        change = self._note(node, place, node.lineno, last)
        ran = f"{_PROBE}.ran({change.key!r})"
        if users := self._users(node, place):
            change.needs = "only code that did not run uses it"
            self._probe_before(users, change)
        elif part is node:
            self._probe_before([node], change)
        elif old is None or not is_pure(part) or "triton.jit" in place.scope:
            change.lines, change.needs = {node.lineno}, f"`{ast.unparse(part)}` was not evaluated"
            self._wrappers.setdefault(part, []).append(lambda x: _after(ran, x))
            if old is not None:  # a kernel shows no values, and a call may not be made twice
                self._note_a_term(ast.unparse(part), UNSEEN_BOUNDARY).lines = set()
        else:
            was, now = ast.unparse(old), ast.unparse(part)
            change.needs = f"`{now}` never differed from `{was}`"
            probe = f"{ran} if {_PROBE}.differ({was}, {now}) else None"
            self._wrappers.setdefault(part, []).append(lambda x: _after(probe, x))

    def _removed(self, old: ast.stmt, block: Block, following: Any, place: _Place) -> None:
        anchor = following or (block[-1] if block else place.owner)
        line = getattr(anchor, "lineno" if following or not block else "end_lineno", 1)
        change = self._note(old, place, line, line)
        change.is_removal = True
        if users := self._users(old, place):
            change.needs = "only code that did not run used it"
            self._probe_before(users, change)
            return
        change.lines = {getattr(anchor, "lineno", 1)} if block else set()
        probe = f"{_PROBE}.ran({change.key!r})"
        if isinstance(old, ast.If) and not old.orelse and is_pure(old.test):
            change.needs = f"`{ast.unparse(old.test)}` was never true"
            probe = _where(ast.unparse(old.test), probe)
        probe += "\n" + self._term_probes(old, None, place)
        if following:
            self._put(probe, following)
        else:
            self._appended += [(block, each) for each in _parsed(probe, anchor)]

    def _term_probes(self, old: ast.stmt | None, new: ast.stmt | None, place: _Place) -> str:
        """For the latest change, which a term of 0 or an empty method would hide."""
        if not isinstance(place.owner, Function) or "jit" in place.scope:
            return ""
        before, after, probes = terms(old), terms(new), []
        for term in dict.fromkeys(name for name, _ in (before - after) + (after - before)):
            key = self._note_a_term(term, f"`{term}` was always 0").key
            probes.append(_where(f"{_PROBE}.is_not_zero({term})", f"{_PROBE}.ran({key!r})"))
        if hook := hook_called(new or old):
            key = self._note_a_term(hook, f"`{hook}` is empty here").key
            probes.append(_where(f"{_PROBE}.has_a_body({hook})", f"{_PROBE}.ran({key!r})"))
        return "\n".join(probes)

    def _note_a_term(self, term: str, needs: str) -> Change:
        key = f"{self._name}#{len(self.changes)}"
        self.changes.append(replace(self.changes[-1], key=key, needs=needs, term=term))
        return self.changes[-1]

    def _put(self, probe: str, node: ast.stmt) -> None:
        self._before.setdefault(node, []).extend(_parsed(probe, node))

    def _users(self, node: ast.stmt, place: _Place) -> Block:
        """An import runs every definition, which says nothing of whether it is used."""
        if isinstance(place.owner, Function):
            return []
        is_there = any(each is node for each in statements(place.owner))
        if is_there and isinstance(node, Function | ast.ClassDef):
            return _entries(node)
        if isinstance(place.owner, ast.ClassDef):
            return _entries(place.owner)
        targets = [*getattr(node, "targets", ()), getattr(node, "target", None)]
        names = {target.id for target in targets if isinstance(target, ast.Name)}
        functions = (each for each in ast.walk(self._tree) if names and isinstance(each, Function))
        return [
            each
            for function in functions
            for each in statements(function)
            if each is not function and names & set(_names_in(each))
        ]

    def _probe_before(self, nodes: Block, change: Change) -> None:
        for node in nodes:
            change.lines.add(node.lineno)
            self._put(f"{_PROBE}.ran({change.key!r})", node)

    def _note(self, node: ast.stmt, place: _Place, first: int, last: int) -> Change:
        shown = copy.copy(node)
        vars(shown).update({"decorator_list": []} if hasattr(node, "decorator_list") else {})
        own = place.within(node, []) if isinstance(node, Function) else place
        change = Change(
            key=f"{self._name}#{len(self.changes)}",
            first=first,
            last=last,
            text=ast.unparse(shown).strip().partition("\n")[0],
            scope=own.scope,
            guards=place.guards,
        )
        self.changes.append(change)
        return change


class _Prober(ast.NodeTransformer):
    def __init__(self, before: dict[ast.stmt, Block], wrappers: dict[ast.AST, Any]) -> None:
        self._before, self._wrappers = before, wrappers

    def visit(self, node: Any) -> Any:
        if not is_compiled_by_numba(
            " ".join(map(ast.unparse, getattr(node, "decorator_list", ())))
        ):
            self.generic_visit(node)
        result = node
        for wrap in self._wrappers.get(node, ()):
            result = wrap(result)
        return [*self._before[node], node] if node in self._before else result


def is_compiled_by_numba(decorators: str) -> bool:
    """It would refuse a probe."""
    names = {word.lstrip("@").partition("(")[0] for word in decorators.split()}
    return bool(names & {"jit", "njit", "numba.jit", "numba.njit"})


def _differing(old: Any, new: Any, part: ast.AST) -> dict[ast.AST, ast.AST | None]:
    """The parts that must be evaluated, each with what it was if it must also differ from that."""
    if header(old) == header(new):
        return {}
    if moves_a_boundary(old, new):
        return {new: old}
    before, after = flat(old), flat(new)
    if type(old) is not type(new) or not after or len(before) != len(after):
        return {part: None}
    found: dict[ast.AST, ast.AST | None] = {}
    for one, other in zip(before, after, strict=True):
        is_optional = isinstance(new, SOMETIMES) and isinstance(other, ast.expr)
        found |= _differing(one, other, other if is_optional else part)
    return found or {part: None}


def _entries(node: ast.AST) -> Block:
    """The first statement of each function in it."""
    bodies = (each.body for each in ast.walk(node) if isinstance(each, Function))
    return [first for body in bodies for first in [s for s in body if not is_inert(s)][:1]]


def _names_in(node: Any) -> Iterator[str]:
    yield from [node.id] if isinstance(node, ast.Name) else []
    for part in flat(node):
        yield from _names_in(part)


def _parsed(text: str, where: Any) -> Block:
    line = getattr(where, "lineno", 1)
    for node in ast.walk(tree := ast.parse(text)):
        if hasattr(node, "lineno"):
            vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
    return tree.body


def _where(condition: str, probe: str) -> str:
    """The old code's names may be gone."""
    return f"try:\n if {condition}: {probe}\nexcept Exception: {probe}"


def _after(probe: str, expression: ast.expr) -> ast.expr:
    [statement] = _parsed(f"({probe}) or 0", expression)
    assert isinstance(statement, ast.Expr)
    assert isinstance(statement.value, ast.BoolOp)
    statement.value.values[-1] = expression
    return statement.value
