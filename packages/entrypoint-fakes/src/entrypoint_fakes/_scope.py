"""The context manager that the fixtures, the markers and the command all wrap."""

from __future__ import annotations

import atexit
import importlib.metadata
import importlib.util
import os
import sys
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Self

from . import _names, _targets
from ._error_dumping import raising_module
from ._fake import Fake
from ._records import (
    DistributionRecord,
    EntryPointRecord,
    HideRecord,
    ModuleRecord,
    Record,
    visible_entry_points,
)
from ._runtime.view import SITE
from ._stage import Stage, current_stage


class FakeEntryPoints:
    """A scope of fake and hidden entry points, seen by this process and its descendants.

    Scopes nest. Leaving one takes back what was done through it, in every process.

    A scope may be pickled or inherited by a fork. What is done through it in that other process
    holds for that process and its descendants, until it ends.
    """

    def __init__(self) -> None:
        self._entered = False
        self._opener = 0
        self._key = ""  # Its name on a stage, which its copies share.
        self._fakes: list[Fake] = []

    def __enter__(self) -> Self:
        if self._entered:
            raise RuntimeError("This scope is open already. To nest, make another FakeEntryPoints.")
        self._opener, self._key = os.getpid(), _unique("scope")
        current_stage().hold(self._key)
        self._entered, self._fakes = True, []
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._entered = False
        try:
            for fake in self._fakes:
                fake._collect()
        finally:
            _release(self._key)

    def __getitem__(self, key: tuple[str, str]) -> Fake:
        """The fake that this scope added as `(group, name)`, for one that a marker made."""
        fakes = {(fake.group, fake.name): fake for fake in self._fakes}
        if key not in fakes:
            raise KeyError(f"This scope has no fake {key!r}. It has {list(fakes)}.")
        return fakes[key]

    @property
    def environ(self) -> dict[str, str]:
        """The variables to pass to a child whose environment is replaced."""
        stage = self._stage()
        stage.expose()
        return {variable: os.environ[variable] for variable in stage.variables}

    def add(self, group: str, name: str, target: object) -> Fake:
        """Add an entry point for `"module:attr"`, or for a top-level class or function.

        It takes the place of an installed one of that name. In the group `console_scripts`, it is
        also a command on PATH.
        """
        return self._add(group, name, _targets.resolve(target))

    def add_failing(self, group: str, name: str, error: BaseException | None = None) -> Fake:
        """Add an entry point whose `load()` raises a copy of `error`, by default an ImportError."""
        if error is None:
            error = ImportError(f"the fake entry point {group}:{name} fails on purpose")
        if not isinstance(error, BaseException):
            raise ValueError(f"{error!r} is not an exception. Pass one such as ImportError('why').")
        module = _unique("failing_fake")
        source, target = raising_module(module, error)
        return self._add(group, name, target, ModuleRecord(module, source))

    def add_module(self, name: str, source: str) -> None:
        """Make `source`, dedented, importable as the top-level module `name`."""
        _names.check_module(name)
        if not isinstance(source, str):
            raise ValueError(f"The source of {name!r} is {source!r}. Pass its text as a str.")
        stage = self._stage()
        with stage.lock:
            if _is_taken(name, stage):
                raise ValueError(f"A module named {name!r} exists already. Choose another name.")
            sys.modules.pop(name, None)
            stage.add(self._key, ModuleRecord(name, textwrap.dedent(source)))

    def add_distribution(
        self, name: str, version: str, *, requires: Iterable[str] = ()
    ) -> FakeDistribution:
        """Make a distribution look installed, in place of a real one of that name."""
        _names.check_distribution(name, version)
        if isinstance(requires, str):
            raise ValueError(f"requires={requires!r} is a string. Pass a list: [{requires!r}].")
        record = DistributionRecord(name, version, tuple(requires))
        for requirement in record.requires:
            _names.check_requirement(requirement)
        stage = self._stage()
        with stage.lock:
            taken = (r.name for r in stage.records if isinstance(r, DistributionRecord))
            if _names.normalize(name) in map(_names.normalize, taken):
                raise ValueError(f"The distribution {name!r} is faked already. Add it only once.")
            # importlib.metadata skips a shadowed distribution's entry points; pluggy would not.
            shadowed = [
                HideRecord(entry.group, entry.name)
                for real in importlib.metadata.distributions(name=name)
                for entry in real.entry_points
            ]
            stage.add(self._key, *shadowed, record)
        return FakeDistribution(self, record)

    def hide(self, group: str, name: str | None = None) -> None:
        """Hide one entry point, or the whole group. Fakes that are added afterwards are visible."""
        if name is None:
            _names.check_group(group)
        else:
            _names.check_entry_point(group, name)
        self._stage().add(self._key, HideRecord(group, name))

    def add_reset(self, reset: Callable[[], object]) -> None:
        """Call `reset` in this process: now, after each change, and when the scope has ended."""
        if not callable(reset):
            raise ValueError(f"{reset!r} is not callable. Pass one such as discover.cache_clear.")
        self._stage().add_reset(self._key, reset)

    def _add(
        self,
        group: str,
        name: str,
        target: _targets.Target,
        *companions: Record,
        distribution: DistributionRecord | None = None,
    ) -> Fake:
        _names.check_entry_point(group, name)
        if group in _names.SCRIPT_GROUPS and ":" not in target.value:
            raise ValueError(f"The script {name!r} needs a function: '{target.value}:main', say.")
        if distribution is None:
            distribution = DistributionRecord(_unique("entrypoint_fake"), "0")
            companions = (*companions, distribution)
        record = EntryPointRecord(group, name, target, distribution, _targets.import_path())
        stage = self._stage()
        with stage.lock:
            if (group, name) in visible_entry_points(stage.records):
                raise ValueError(
                    f"{group}:{name} is faked already."
                    f" Choose another name, or call hide({group!r}, {name!r}) first."
                )
            stage.add(self._key, *companions, record)
        self._fakes.append(Fake(record, stage))
        return self._fakes[-1]

    def _local_distribution(self, record: DistributionRecord, origin: Stage) -> DistributionRecord:
        """Another process's distribution is published again here, with its entry points."""
        stage = self._stage()
        with stage.lock:
            for local in stage.records:
                if isinstance(local, DistributionRecord) and local.name == record.name:
                    return local
            if record not in origin.records:
                raise RuntimeError(
                    f"The distribution {record.name!r} belongs to a scope that has ended."
                    " Call add_distribution() again."
                )
            local = replace(record)
            visible = visible_entry_points([*origin.records, *stage.records]).values()
            entries = [replace(e, distribution=local) for e in visible if e.distribution is record]
            stage.add(self._key, local, *entries)
            return local

    def _stage(self) -> Stage:
        stage = current_stage()
        if self._entered and stage.holds(self._key):
            return stage
        if not self._entered or self._opener == os.getpid():
            raise RuntimeError("This scope is not open. Use `with FakeEntryPoints() as fakes:`.")
        # A copy in another process, which gets a stage of its own and may never call __exit__.
        stage.hold(self._key)
        atexit.register(_release, self._key)
        return stage


class FakeDistribution:
    """What `FakeEntryPoints.add_distribution` returns."""

    def __init__(self, scope: FakeEntryPoints, record: DistributionRecord) -> None:
        self.name = record.name
        self.version = record.version
        self._scope = scope
        self._record = record
        self._origin = current_stage()

    def __repr__(self) -> str:
        return f"<FakeDistribution {self.name} {self.version}>"

    def add(self, group: str, name: str, target: object) -> Fake:
        """Like `FakeEntryPoints.add`, for an entry point whose `.dist` is this distribution."""
        resolved = _targets.resolve(target)
        local = self._scope._local_distribution(self._record, self._origin)
        return self._scope._add(group, name, resolved, distribution=local)


def _is_taken(module: str, stage: Stage) -> bool:
    """Not by an ancestor's fake: a test in its own process sets up its parent's fixtures again."""
    if module in sys.modules:
        file = getattr(sys.modules[module], "__file__", None)
    elif spec := importlib.util.find_spec(module):
        file = spec.origin
    else:
        return False
    folder = Path(file or "").parent
    is_inherited = folder.name == SITE and folder != Path(stage.directory.site)
    return not is_inherited or module == "sitecustomize"


def _release(key: str) -> None:
    current_stage().release(key)


def _unique(prefix: str) -> str:
    return f"{prefix}_{os.urandom(6).hex()}"
