"""Comparing Python's syntax trees, to which comments, docstrings and layout make no difference."""

import ast
import difflib
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

Key = Any  # hashable
Block = list[ast.stmt]
Pair = tuple[ast.stmt | None, ast.stmt | None]
Function = ast.FunctionDef | ast.AsyncFunctionDef
# The parts of these are not evaluated each time that their statement is.
SOMETIMES = (
    *(ast.BoolOp, ast.IfExp, ast.Lambda),
    *(ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp),
)

_VARIABLE = re.compile(r"[\w.]+")
_BLOCKS = ("body", "orelse", "finalbody")
_WITH_BLOCKS = ast.Module | ast.stmt | ast.ExceptHandler | ast.match_case
_PURE_CALLS = {"all", "any", "get", "getattr", "hasattr", "isinstance", "len", "max", "min"}
_EFFECTS = ast.NamedExpr | ast.Await | ast.Yield | ast.YieldFrom
# For integers, `a > b` is `a - b >= 1`.
_RELATIONS: dict[type, tuple[str, int]] = {
    ast.Gt: (">=", 1),
    ast.GtE: (">=", 0),
    ast.Lt: ("<=", -1),
    ast.LtE: ("<=", 0),
    ast.Eq: ("==", 0),
    ast.NotEq: ("!=", 0),
}


def is_inert(node: object) -> bool:
    match node:
        case ast.Pass() | ast.Expr(ast.Constant()) | ast.ImportFrom("__future__"):
            return True
        case ast.If(ast.Name("TYPE_CHECKING") | ast.Attribute(_, "TYPE_CHECKING"), _, []):
            return True
    return False


def blocks(node: ast.AST) -> list[Block]:
    clauses = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    return [getattr(each, name) for each in clauses for name in _BLOCKS if hasattr(each, name)]


def statements(node: ast.AST) -> Iterator[ast.stmt]:
    return (n for n in ast.walk(node) if isinstance(n, ast.stmt) and not is_inert(n))


def whole(node: Any) -> Key:
    return _key(node, skipped=())


def header(node: Any) -> Key:
    """All but the statements within."""
    return _key(node, skipped=_BLOCKS)


def parts(node: ast.AST, skipped: Sequence[str] = _BLOCKS) -> list[Any]:
    skipped = skipped if isinstance(node, _WITH_BLOCKS) else ()
    return [value for name, value in ast.iter_fields(node) if name not in skipped]


def aligned(old: Block, new: Block) -> Iterator[Pair]:
    """Each statement of the one with what it became, in order. None: removed, or added."""
    old, new = ([each for each in block if not is_inert(each)] for block in (old, new))
    return _aligned(old, new, (whole, header, _kind))


def is_pure(expression: ast.expr) -> bool:
    """Whether it may be evaluated once more."""
    for node in ast.walk(expression):
        called = ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else "len"
        if isinstance(node, _EFFECTS) or called not in _PURE_CALLS:
            return False
    return True


def moves_a_boundary(old: ast.AST, new: ast.AST) -> bool:
    """As from `a < b` to `a <= b` or `a + 1 < b`, which most values do not tell apart."""
    before, after = _threshold(old), _threshold(new)
    return bool(before and after and before[0] == after[0] and before[1] != after[1])


def terms(node: Any, sign: int = 0) -> Counter[tuple[str, int]]:
    """The variables that are added or subtracted each time it runs, with their signs."""
    match node:
        case ast.Name() | ast.Attribute() if sign and _VARIABLE.fullmatch(ast.unparse(node)):
            return Counter([(ast.unparse(node), sign)])
        case ast.BinOp(left, ast.Add() | ast.Sub() as operator, right):
            turn = -1 if isinstance(operator, ast.Sub) else 1
            return terms(left, sign or 1) + terms(right, (sign or 1) * turn)
        case ast.AugAssign(_, ast.Add() | ast.Sub() as operator, value):
            return terms(value, -1 if isinstance(operator, ast.Sub) else 1)
    inner = () if isinstance(node, SOMETIMES) else flat(node)
    return sum(map(terms, inner), Counter())


def hook_called(node: ast.stmt | None) -> str:
    """A method that is called for its effect, which a subclass may be the first to give it."""
    match node:
        case ast.Expr(ast.Call(called)) if _VARIABLE.fullmatch(name := ast.unparse(called)):
            return name if name.startswith("self.") else ""
    return ""


def flat(node: Any) -> list[Any]:
    fields = parts(node) if isinstance(node, ast.AST) else []
    return [each for value in fields for each in (value if isinstance(value, list) else [value])]


def _key(node: Any, skipped: Sequence[str]) -> Key:
    if isinstance(node, list):
        return tuple(_key(each, skipped) for each in node if not is_inert(each))
    if isinstance(node, ast.AST):
        return type(node), _key(parts(node, skipped), skipped)
    return repr(node)


def _kind(node: ast.stmt) -> Key:
    return type(node), getattr(node, "name", None)


def _aligned(old: Block, new: Block, keys: Sequence[Callable[[Any], Key]]) -> Iterator[Pair]:
    if not (old and new and keys):
        yield from itertools.chain(((each, None) for each in old), ((None, each) for each in new))
        return
    matcher = difflib.SequenceMatcher(None, [*map(keys[0], old)], [*map(keys[0], new)], False)
    for kind, a, b, c, d in matcher.get_opcodes():
        if kind == "equal":
            yield from zip(old[a:b], new[c:d], strict=True)
        else:
            yield from _aligned(old[a:b], new[c:d], keys[1:])


def _threshold(node: ast.AST) -> tuple[Key, int] | None:
    match node:
        case ast.Compare(left, [operator], [right]) if type(operator) in _RELATIONS:
            (one, added), (other, taken) = _with_offset(left), _with_offset(right)
            relation, shift = _RELATIONS[type(operator)]
            return (one, relation, other), taken - added + shift
    return None


def _with_offset(node: ast.expr) -> tuple[Key, int]:
    match node:
        case ast.Constant(int(number)):
            return None, number
        case ast.BinOp(left, ast.Add() | ast.Sub() as operator, ast.Constant(int(number))):
            rest, offset = _with_offset(left)
            return rest, offset + (number if isinstance(operator, ast.Add) else -number)
    return whole(node), 0
