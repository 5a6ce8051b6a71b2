"""One script from several modules: only the definitions that it reaches, with their comments."""

import ast
import importlib.resources
import pprint
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

_WIDTH = 100
_PACKAGE = __name__.partition(".")[0]


class _Piece(NamedTuple):
    text: str
    owner: str  # the name that it defines, or the class that it is a method of
    method: str = ""


def link(
    modules: Sequence[str], data: Mapping[str, Any], aliases: Mapping[str, str], entry: str
) -> str:
    """The first module declares the data. A name in a later one replaces that in an earlier."""
    defined: dict[str, list[_Piece]] = {}
    for module in modules:
        pieces = list(_pieces(module, data))
        defined |= {p.owner: [q for q in pieces if q.owner == p.owner] for p in pieces}
    for name, target in aliases.items():
        defined.pop(name, None)
        defined[name] = [_Piece(f"{name} = {target}", name)]
    ending = f'if __name__ == "__main__":\n    sys.exit({entry}())\n'
    everything = [piece for pieces in defined.values() for piece in pieces]
    kept: list[_Piece] = []
    names, attributes = _used(ending)
    while (reached := [p for p in everything if _is_reached(p, names, attributes)]) != kept:
        kept = reached
        names, attributes = _used("\n".join([*(piece.text for piece in kept), ending]))
    imports = {p.text for p in kept if p.text.startswith(("import ", "from "))}
    text = "".join(f"{line}\n" for line in sorted(imports, key=lambda line: (line[0] == "f", line)))
    was_data = False
    for piece in (piece for piece in kept if piece.text not in imports):
        is_data = piece.owner in (*data, *aliases)
        gap = 0 if is_data and was_data else 1 if piece.method or piece.owner in data else 2
        text, was_data = text + "\n" * gap + piece.text + "\n", is_data
    return f"{text}\n\n{ending}"


def comment(text: str) -> str:
    printable = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    lines = textwrap.wrap(printable, _WIDTH - 2, break_on_hyphens=False)
    return "".join(f"# {line}\n" for line in lines)


def _is_reached(piece: _Piece, names: set[str], attributes: set[str]) -> bool:
    return piece.owner in names and piece.method in {"", "run", *attributes}


def _used(source: str) -> tuple[set[str], set[str]]:
    """A string may name an attribute, as a step does."""
    nodes = list(ast.walk(ast.parse(source)))
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        items = node.elts if isinstance(node, ast.Tuple | ast.List) else ()
        attributes |= {str(item.value) for item in items if isinstance(item, ast.Constant)}
    return {node.id for node in nodes if isinstance(node, ast.Name)}, attributes


def _pieces(module: str, data: Mapping[str, Any]) -> Iterator[_Piece]:
    file = importlib.resources.files(_PACKAGE).joinpath(f"{module.replace('.', '/')}.py")
    source = file.read_text("utf-8")
    lines = source.splitlines()

    def text(first: int, last: int | None) -> str:
        return "\n".join(lines[first - 1 : last]).strip("\n")

    for node in ast.parse(source).body:
        match node:
            case ast.Import([imported]):
                yield _Piece(f"import {imported.name}", imported.name.partition(".")[0])
            case ast.ImportFrom(origin, imports, 0):
                yield from (_Piece(f"from {origin} import {i.name}", i.name) for i in imports)
            case ast.ImportFrom(sibling, _, 1):
                yield from _pieces(f"{module.rpartition('.')[0]}.{sibling}", data)
            case ast.AnnAssign(ast.Name(name)) if name in data:
                above = re.search(r"(?m)(^#.*\n?)*\Z", text(1, node.lineno - 1) + "\n")
                literal = _literal(data[name], len(name) + 3)
                yield _Piece(f"{above[0] if above else ''}{name} = {literal}", name)
            case ast.FunctionDef(name):
                yield _Piece(text(node.lineno, node.end_lineno), name)
            case ast.ClassDef(name, body=[constructor, *methods]):
                yield _Piece(text(node.lineno, end := constructor.end_lineno), name)
                for method in (each for each in methods if isinstance(each, ast.FunctionDef)):
                    yield _Piece(text((end or 0) + 1, end := method.end_lineno), name, method.name)


def _literal(value: Any, indent: int) -> str:
    lines = pprint.pformat(value, width=_WIDTH - indent, compact=True, sort_dicts=False)
    return lines.replace("\n", "\n" + " " * indent)
