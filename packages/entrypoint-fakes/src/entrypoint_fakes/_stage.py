"""The one directory in which a process publishes the fakes of all its scopes.

Running children have its path on their `sys.path` already, which is how a later fake reaches them.
"""

from __future__ import annotations

import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any

from ._bootstrap import Stowaway, sitecustomize
from ._directory import Directory
from ._layout import lay_out
from ._records import EntryPointRecord, Record
from ._runtime import hook
from ._runtime.view import SITE
from ._search_path import prepend_to_sys_path, prepend_to_variable

_stages: dict[int, Stage] = {}


def current_stage() -> Stage:
    """A forked child gets a stage of its own, so it can neither change nor remove its parent's."""
    return _stages.get(os.getpid()) or _stages.setdefault(os.getpid(), Stage())


class Stage:
    def __init__(self, root: str | None = None, records: Iterable[Record] = ()) -> None:
        self.lock = threading.RLock()
        self.directory = Directory(root or _new_root())
        self._holders: dict[str, ExitStack] = {}
        self._records: dict[Record, str] = dict.fromkeys(records, "")
        self._resets: list[tuple[str, Callable[[], object]]] = []
        self._aliases: dict[str, ModuleType] = {}
        self._teardown = ExitStack()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy says what was published where. As after a fork, it is only ever read."""
        return Stage, (self.directory.root, self.records)

    @property
    def records(self) -> list[Record]:
        return list(self._records)

    @property
    def variables(self) -> dict[str, str]:
        """The folder that belongs at the front of each environment variable."""
        return {"PYTHONPATH": self.directory.site, "PATH": self.directory.bin}

    def holds(self, holder: str) -> bool:
        return holder in self._holders

    def hold(self, holder: str) -> None:
        """Keep the stage open until `release(holder)`."""
        with self.lock:
            if not self._holders:
                self._open()
            if holder not in self._holders:
                self._holders[holder] = self.expose()

    def release(self, holder: str) -> None:
        with self.lock:
            if holder not in self._holders:
                return
            resets, before = self._resets, len(self._records)
            self._holders.pop(holder).close()
            self._records = {r: by for r, by in self._records.items() if by != holder}
            self._resets = [(by, reset) for by, reset in resets if by != holder]
            if not self._holders:
                self._teardown.close()
            elif len(self._records) != before:
                self._publish()
            _run(resets)

    def add(self, holder: str, *records: Record) -> None:
        with self.lock:
            self.expose()
            before = self._records
            self._records = before | dict.fromkeys(records, holder)
            try:
                self._publish()
            except BaseException:
                self._records = before
                self._publish()
                raise
            _run(self._resets)

    def add_reset(self, holder: str, reset: Callable[[], object]) -> None:
        with self.lock:
            reset()
            self._resets.append((holder, reset))

    def expose(self) -> ExitStack:
        """Put the stage on the search paths, again if a test has replaced one. Close to undo."""
        undo = ExitStack()
        undo.callback(prepend_to_sys_path(self.directory.site))
        for variable, folder in self.variables.items():
            undo.callback(prepend_to_variable(variable, folder))
        return undo

    def _open(self) -> None:
        # The path of last time, if it can be had: a pool from an earlier scope still looks there.
        if Path(self.directory.root).exists() or not Path(self.directory.root).parent.is_dir():
            self.directory = Directory(_new_root())
        directory = self.directory
        stowaway = Stowaway(directory.root, self.variables)
        with ExitStack() as undo:
            undo.callback(hook.detach, directory.root)
            undo.callback(directory.destroy)
            undo.callback(self._set_aliases, {})
            undo.callback(stowaway.leave)
            directory.create(sitecustomize(directory.root))
            directory.update(lay_out(directory.root, []))
            undo.enter_context(self.expose())
            stowaway.board()
            hook.attach(directory.root)
            self._teardown = undo.pop_all()

    def _publish(self) -> None:
        self.directory.update(lay_out(self.directory.root, self.records))
        targets = [r.target for r in self._records if isinstance(r, EntryPointRecord)]
        self._set_aliases({name: m for target in targets for name, m in target.aliases.items()})
        hook.sync()

    def _set_aliases(self, aliases: dict[str, ModuleType]) -> None:
        for name in self._aliases.keys() - aliases.keys():
            sys.modules.pop(name, None)
        sys.modules.update(aliases)
        self._aliases = aliases


def _run(resets: list[tuple[str, Callable[[], object]]]) -> None:
    """Run them all, even if one raises."""
    with ExitStack() as stack:
        for _, reset in reversed(resets):
            stack.callback(reset)


def _new_root() -> str:
    """Inside the stage of an ancestor if there is one, which then cleans up after a crash."""
    inherited = (Path(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep))
    outer = next((site.parent for site in inherited if site.name == SITE and site.is_dir()), None)
    parent = outer or Path(tempfile.gettempdir()).resolve()
    if os.pathsep in str(parent):
        raise ValueError(
            f"The temporary directory {str(parent)!r} cannot go on PYTHONPATH, because it contains"
            f" {os.pathsep!r}. Set TMPDIR to another one."
        )
    return str(parent / f"entrypoint-fakes-{os.urandom(6).hex()}")
