"""Adapters for the libraries that read entry points.

Fakes are ordinary files, so a library finds them unaided. An adapter adds what files cannot do:
it hides, leaves receipts and drops stale caches. Adapters patch classes, never module-level
functions, so a name that was bound early with `from ... import` is covered too.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .view import Event, View

_ABSENT = object()


class Consumers:
    def __init__(self) -> None:
        self.views: dict[str, View] = {}
        self.on_change: list[Callable[[], object]] = []
        self.on_restore: list[Callable[[], object]] = []
        self._adapted: list[object] = []

    def sync(self) -> list[View]:
        """Bring every view up to date and return them, the innermost first."""
        views = list(self.views.values())
        if sum(view.refresh() for view in views):
            for reset in self.on_change:
                reset()
        return sorted(views, key=lambda view: -len(view.root))

    def adapt(self, module: Any) -> None:
        if self.views and module not in self._adapted:
            self._adapted.append(module)
            ADAPTERS[module.__spec__.name](self, module)

    def adapt_imported(self) -> None:
        for name in ADAPTERS:
            if sys.modules.get(name) is not None:
                self.adapt(sys.modules[name])

    def restore(self) -> None:
        self.on_change.clear()
        self._adapted.clear()
        while self.on_restore:
            self.on_restore.pop()()

    def patch(self, owner: Any, name: str, replacement: object) -> None:
        original = vars(owner).get(name, _ABSENT)
        setattr(owner, name, replacement)

        def undo() -> None:
            # If someone has wrapped ours since, it stays; without a stage it does nothing.
            if vars(owner).get(name) is not replacement:
                return
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

        self.on_restore.append(undo)

    def run_before(self, owner: Any, name: str, action: Callable[[], object]) -> None:
        original = getattr(owner, name)

        def method(*args: Any, **kwargs: Any) -> Any:
            action()
            return original(*args, **kwargs)

        self.patch(owner, name, method)

    def hides(self, group: str, name: str, locate: Callable[[], object]) -> bool:
        views = list(self.views.values())
        return any(view.covers(group, name) and not view.holds(locate()) for view in views)

    def report(self, key: tuple[str, str, str], event: Event, detail: str = "") -> None:
        for view in list(self.views.values()):
            view.report(key, event, detail)

    def load(self, key: tuple[str, str, str], load: Callable[[], object]) -> object:
        __tracebackhide__ = True
        if not any(key in view.state["receipts"] for view in self.sync()):
            return load()
        try:
            loaded = load()
        except BaseException:
            import traceback

            self.report(key, "failed", traceback.format_exc())
            raise
        self.report(key, "loaded")
        return loaded


def _adapt_metadata(consumers: Consumers, metadata: Any) -> None:
    """importlib.metadata and its backport, and with them pluggy and most others."""
    read = metadata.Distribution.entry_points.fget
    original_select = metadata.EntryPoints.select
    original_load = metadata.EntryPoint.load

    def key(entry: Any) -> tuple[str, str, str]:
        return entry.group, entry.name, entry.value

    def entry_points(dist: Any) -> Any:
        found = read(dist)
        if not found or not any(view.state["hidden"] for view in consumers.sync()):
            return found
        visible = [
            entry
            for entry in found
            if not consumers.hides(entry.group, entry.name, lambda: getattr(dist, "_path", None))
        ]
        for entry in visible:
            consumers.report(key(entry), "scanned")
        return type(found)(visible)

    def select(entries: Any, **params: Any) -> Any:
        selected = original_select(entries, **params)
        for entry in selected if params else ():
            consumers.report(key(entry), "listed")
        return selected

    def load(entry: Any) -> object:
        return consumers.load(key(entry), lambda: original_load(entry))

    consumers.patch(metadata.Distribution, "entry_points", property(entry_points))
    consumers.patch(metadata.EntryPoints, "select", select)
    consumers.patch(metadata.EntryPoint, "load", load)


def _adapt_stevedore_cache(consumers: Consumers, cache: Any) -> None:
    # Its disk cache knows nothing of hiding, and would keep a file for each set of fakes.
    consumers.patch(cache._c, "_disable_caching", True)
    consumers.on_change.append(lambda: cache._c._internal.clear())
    consumers.run_before(cache.Cache, "_get_data_for_path", consumers.sync)


def _adapt_stevedore_managers(consumers: Consumers, extension: Any) -> None:
    manager = extension.ExtensionManager
    consumers.on_change.append(lambda: manager.ENTRY_POINT_CACHE.clear())
    consumers.run_before(manager, "list_entry_points", consumers.sync)


def _adapt_pkg_resources(consumers: Consumers, pkg_resources: Any) -> None:
    original_map = pkg_resources.Distribution.get_entry_map
    original_resolve = pkg_resources.EntryPoint.resolve
    # It scans once, on import. A scan is slow, so a change only marks the last one as stale.
    stale = True
    scanned_fakes = any(
        view.holds(dist.location) for view in consumers.sync() for dist in pkg_resources.working_set
    )

    def mark_stale() -> None:
        nonlocal stale
        stale = True

    def rescan() -> None:
        nonlocal stale, scanned_fakes
        consumers.sync()
        if stale:
            stale, scanned_fakes = False, True
            fresh = vars(pkg_resources.WorkingSet())
            vars(pkg_resources.working_set).update(
                fresh, callbacks=pkg_resources.working_set.callbacks
            )

    def key(group: str, entry: Any) -> tuple[str, str, str]:
        return group, entry.name, f"{entry.module_name}:{'.'.join(entry.attrs)}".rstrip(":")

    def get_entry_map(dist: Any, group: str | None = None) -> Any:
        if group is None:
            consumers.sync()
            return {name: visible(dist, name) for name in original_map(dist)}
        if original_map(dist, group):
            consumers.sync()
        entries = visible(dist, group)
        for entry in entries.values():
            consumers.report(key(group, entry), "listed")
        return entries

    def visible(dist: Any, group: str) -> dict[str, Any]:
        return {
            name: entry
            for name, entry in original_map(dist, group).items()
            if not consumers.hides(group, name, lambda: dist.location)
        }

    def resolve(entry: Any) -> object:
        groups = original_map(entry.dist) if entry.dist else {}
        group = next((name for name in groups if groups[name].get(entry.name) is entry), "")
        return consumers.load(key(group, entry), lambda: original_resolve(entry))

    consumers.on_change.append(mark_stale)
    consumers.on_restore.append(lambda: rescan() if scanned_fakes else None)
    for method in ("__iter__", "find", "resolve"):
        consumers.run_before(pkg_resources.WorkingSet, method, rescan)
    consumers.patch(pkg_resources.Distribution, "get_entry_map", get_entry_map)
    consumers.patch(pkg_resources.EntryPoint, "resolve", resolve)


ADAPTERS: dict[str, Callable[[Consumers, Any], None]] = {
    "importlib.metadata": _adapt_metadata,
    "importlib_metadata": _adapt_metadata,
    "stevedore._cache": _adapt_stevedore_cache,
    "stevedore.extension": _adapt_stevedore_managers,
    "pkg_resources": _adapt_pkg_resources,
}
