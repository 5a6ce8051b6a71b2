"""Adapters for the libraries that read entry points.

Fakes are ordinary files, so a library finds them unaided. An adapter adds what files cannot do:
it hides, leaves receipts and drops stale caches. Adapters patch classes, never module-level
functions, so a name that was bound early with `from ... import` is covered too.
"""

from __future__ import annotations

from .view import SITE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .consumers import Consumers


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

    _keep_working_set_fresh(consumers, pkg_resources)
    consumers.patch(pkg_resources.Distribution, "get_entry_map", get_entry_map)
    consumers.patch(pkg_resources.EntryPoint, "resolve", resolve)


def _keep_working_set_fresh(consumers: Consumers, pkg_resources: Any) -> None:
    """pkg_resources scans once, on import. A scan is slow, so repeat it only when it is read."""
    working_set = pkg_resources.working_set
    stale = False

    def mark_stale() -> None:
        nonlocal stale
        stale = True

    def is_fake(location: str | None) -> bool:
        return str(location).endswith(SITE)

    def rescan() -> None:
        nonlocal stale
        consumers.sync()
        if stale:
            stale = False
            fresh = pkg_resources.WorkingSet()
            for dist in working_set.by_key.values():
                if not is_fake(dist.location):
                    fresh.add(dist, insert=False)  # Keeps those that the program added itself.
            vars(working_set).update(vars(fresh), callbacks=working_set.callbacks)

    def forget_fakes() -> None:
        if any(map(is_fake, working_set.entries)):
            rescan()

    consumers.on_change.append(mark_stale)
    consumers.on_restore.append(forget_fakes)
    for method in ("__iter__", "find", "resolve"):
        consumers.run_before(pkg_resources.WorkingSet, method, rescan)


ADAPTERS: dict[str, Callable[[Consumers, Any], None]] = {
    "importlib.metadata": _adapt_metadata,
    "importlib_metadata": _adapt_metadata,
    "stevedore._cache": _adapt_stevedore_cache,
    "stevedore.extension": _adapt_stevedore_managers,
    "pkg_resources": _adapt_pkg_resources,
}
