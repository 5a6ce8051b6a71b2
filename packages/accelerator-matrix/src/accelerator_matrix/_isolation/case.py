"""Recognise a test in a process that has collected its file anew.

Its id is not enough: `test_it[config0]` is another case wherever a set has another order.
"""

import inspect
import re
import reprlib
from functools import cached_property
from typing import Any, NamedTuple

import pytest

from accelerator_matrix import _pytest_internals
from accelerator_matrix._isolation import marks
from accelerator_matrix._isolation.fingerprint import Fingerprint, definition, public

_SAME_EACH_TIME = (
    "Each process collects the file for itself. Sort sets, seed random values in the file, or "
    "pass a name and build the value inside the test. Or use --start-method fork."
)
_NODE_ATTRIBUTES = {
    *("name", "parent", "config", "session", "path", "fspath", "location", "stash", "keywords"),
    *("own_markers", "extra_keyword_matches", "user_properties", "funcargs", "fixturenames"),
}
_NAMES = pytest.StashKey[dict[int, list[str]]]()


class Case(NamedTuple):
    """A test as the parent collected it, in plain values."""

    path: str
    function: tuple[str, ...]
    definition: str
    digests: dict[str, str]
    hints: list[Any]
    shown: dict[str, str]
    name: str
    nodeid: str
    callspec_id: str
    indices: dict[str, int]
    markers: list[list[marks.Described]]
    random_state: bytes | None
    """That of `random` when the file's collection began."""


class Collected:
    """A test of this process. `known` spares reading a value again for each test that has it."""

    def __init__(self, item: pytest.Item, known: dict[int, Fingerprint]) -> None:
        self.item, self._known = item, known
        self._callspec = getattr(item, "callspec", None)
        self.params: dict[str, object] = dict(self._callspec.params) if self._callspec else {}
        self.indices: dict[str, int] = dict(self._callspec.indices) if self._callspec else {}
        *outer, _ = marks.nodes_of(item)
        self.function = (*(n.name for n in outer[1:]), getattr(item, "originalname", item.name))

    @cached_property
    def _fingerprints(self) -> dict[str, Fingerprint]:
        for value in self.params.values():
            if id(value) not in self._known:
                self._known[id(value)] = Fingerprint(value)
        return {name: self._known[id(value)] for name, value in self.params.items()}

    @cached_property
    def digests(self) -> dict[str, str]:
        return {name: found.digest for name, found in self._fingerprints.items()}

    @cached_property
    def definition(self) -> str:
        """For tests that a loop has made and numbered, and so have no parameters to go by."""
        item = self.item
        if not isinstance(item, pytest.Function):
            own = {k: v for k, v in public(vars(item)).items() if k not in _NODE_ATTRIBUTES}
            return Fingerprint(own, shallow=True).digest
        parts: list[object] = []
        if re.search(r"\d", self.function[-1]) and inspect.isfunction(item.function):
            parts.append(definition(item.function))
        if item.cls and re.search(r"\d$|_\d+_", item.cls.__name__):
            parts.append(public(vars(item.cls)))
        # Most names with a digit were typed, and a decorator's objects may hold anything.
        is_numbered = any(re.search(r"_\d+($|_)", name) for name in self.function)
        return Fingerprint(parts, shallow=not is_numbered).digest

    @property
    def unread(self) -> list[object]:
        return [value for found in self._fingerprints.values() for value in found.unread]

    @cached_property
    def hints(self) -> list[Any]:
        """What else may tell apart cases with equal digests. It is less steady than they are."""
        hints: list[Any] = [marks.describe(self._callspec.marks if self._callspec else [])]
        for _, found in sorted(self._fingerprints.items()):
            names = _global_names(self.item) if found.objects else {}
            hints.append(sorted(name for v in found.objects for name in names.get(id(v), ())))
            hints.append(sorted(re.sub(r"0x[0-9a-f]+", "", _show(v)) for v in found.unread))
        return hints

    def freeze(self) -> None:
        """Read the parameters now: an earlier test may change a value that it shares."""
        _ = self.digests, self.definition, self.hints

    def case(self, random_state: bytes | None) -> Case:
        item = self.item
        return Case(
            path=str(item.path),
            function=self.function,
            definition=self.definition,
            digests=self.digests,
            hints=self.hints,
            shown={name: _show(value) for name, value in self.params.items()},
            name=item.name,
            nodeid=item.nodeid,
            callspec_id=self._callspec.id if self._callspec else "",
            indices=self.indices,
            markers=[marks.describe(node.own_markers) for node in marks.nodes_of(item)],
            random_state=random_state,
        )


def find(case: Case, items: list[pytest.Item]) -> pytest.Item | None:
    """The item that is this case, with the parent's id and markers. None: no such function."""
    known: dict[int, Fingerprint] = {}
    in_file = [Collected(item, known) for item in items if str(item.path) == case.path]
    siblings = [found for found in in_file if found.function == case.function]
    if not siblings:
        return None
    siblings.sort(key=lambda found: (found.item.name != case.name, found.indices != case.indices))
    equal = [found for found in siblings if found.digests == case.digests]
    if not equal:
        raise pytest.UsageError(_other_parameters(case, siblings))
    equal = [found for found in equal if found.definition == case.definition]
    if not equal:
        raise pytest.UsageError(
            f"The test was not run: in its new process, {'::'.join(case.function)} is made from "
            f"other values.\n{_SAME_EACH_TIME}"
        )
    item = _choose(case, equal).item
    if item.nodeid != case.nodeid:
        _pytest_internals.rename(item, case.name, case.nodeid, case.callspec_id, case.indices)
    marks.adopt(item, case.markers)
    return item


def _choose(case: Case, equal: list[Collected]) -> Collected:
    if any(found.hints != equal[0].hints for found in equal):
        equal = [found for found in equal if found.hints == case.hints]
    if not _are_alike(equal):
        # pytest numbers ids by position. The rest of an id was chosen for the value.
        equal = [f for f in equal if re.sub(r"\d", "", f.item.name) == re.sub(r"\d", "", case.name)]
    if not _are_alike(equal):
        values = ", ".join(f"{name}={text}" for name, text in case.shown.items())
        raise pytest.UsageError(
            f"The test was not run: its new process cannot tell the case {values} from another. "
            "Give each an id that differs in more than digits, with pytest.param(..., id=...). "
            "Or use --start-method fork."
        )
    return equal[0]


def _are_alike(cases: list[Collected]) -> bool:
    return len({tuple(map(id, found.unread)) for found in cases}) == 1


def _other_parameters(case: Case, siblings: list[Collected]) -> str:
    def differing(found: Collected) -> list[str]:
        names = sorted(found.digests | case.digests)
        return [name for name in names if found.digests.get(name) != case.digests.get(name)]

    closest = min(siblings, key=lambda found: len(differing(found)))
    lines = ["The test was not run: its new process has no case with the same parameters."]
    for name in differing(closest):
        reported = case.shown.get(name, "absent")
        found = _show(closest.params[name]) if name in closest.params else "absent"
        found = "one that differs inside" if found == reported else found
        lines.append(f"  {name}: {reported} in pytest's process, {found} in the new one")
    return "\n".join([*lines, _SAME_EACH_TIME])


def _global_names(item: pytest.Item) -> dict[int, list[str]]:
    """By id, the names under which the test's module holds objects, also in its dicts."""
    file = marks.nodes_of(item)[0]
    if _NAMES not in file.stash:
        names: dict[int, list[str]] = {}
        for name, value in vars(file.obj).items() if isinstance(file, pytest.Module) else ():
            names.setdefault(id(value), []).append(name)
            for key, held in value.items() if type(value) is dict else ():
                if type(key) is str:
                    names.setdefault(id(held), []).append(f"{name}[{key}]")
        file.stash[_NAMES] = names
    return file.stash[_NAMES]


def _show(value: object) -> str:
    short = reprlib.Repr()
    short.maxstring = short.maxother = 120
    try:
        return short.repr(value)
    except Exception:
        return f"<{type(value).__name__}>"
