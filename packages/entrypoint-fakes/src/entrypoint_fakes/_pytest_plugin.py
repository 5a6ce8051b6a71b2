"""Fixtures and markers. Every pytest run imports this module, so it imports next to nothing."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ._scope import FakeEntryPoints

_FIXTURES = {f"fake_entry_points{scope}" for scope in ("", "_class", "_module", "_session")}
_MARKERS = {
    "fake_entry_point": "(group, name, target): add an entry point for the test's process tree",
    "hide_entry_point": "(group, name=None): hide an entry point, or a group, from that tree",
}


def pytest_configure(config: pytest.Config) -> None:
    for name, description in _MARKERS.items():
        config.addinivalue_line("markers", name + description)


def pytest_collection_finish(session: pytest.Session) -> None:
    # A module that imported FakeEntryPoints is going to use it.
    used = f"{__package__}._scope" in sys.modules
    for item in session.items:
        if any(marker.name in _MARKERS for marker in item.iter_markers()):
            _request_fixture(item)
        used = used or not _FIXTURES.isdisjoint(getattr(item, "fixturenames", ()))
    if used and not session.config.option.collectonly:
        # An empty scope around the whole run: a pool that any test starts will see later fakes.
        run = _new_scope().__enter__()
        session.config.add_cleanup(run.__exit__)


def _request_fixture(item: pytest.Item) -> None:
    """Set it up after the wider-scoped fixtures, and before the test's own."""
    if not hasattr(item, "_fixtureinfo") or not hasattr(item, "fixturenames"):
        return
    definitions = item._fixtureinfo.name2fixturedefs
    names = [name for name in item.fixturenames if name != "fake_entry_points"]
    wider = [n for n in names if n in definitions and definitions[n][-1].scope != "function"]
    item.fixturenames = [*wider, "fake_entry_points", *(n for n in names if n not in wider)]


def _new_scope() -> FakeEntryPoints:
    from ._scope import FakeEntryPoints

    return FakeEntryPoints()


@pytest.fixture
def fake_entry_points(request: pytest.FixtureRequest) -> Iterator[FakeEntryPoints]:
    """Fake and hide entry points for this test and every process under it."""
    with _new_scope() as fakes:
        for marker in request.node.iter_markers("hide_entry_point"):
            fakes.hide(*marker.args, **marker.kwargs)
        for marker in request.node.iter_markers("fake_entry_point"):
            fakes.add(*marker.args, **marker.kwargs)
        yield fakes


@pytest.fixture(scope="class")
def fake_entry_points_class() -> Iterator[FakeEntryPoints]:
    """`fake_entry_points` for a whole class."""
    with _new_scope() as fakes:
        yield fakes


@pytest.fixture(scope="module")
def fake_entry_points_module() -> Iterator[FakeEntryPoints]:
    """`fake_entry_points` for a whole module."""
    with _new_scope() as fakes:
        yield fakes


@pytest.fixture(scope="session")
def fake_entry_points_session() -> Iterator[FakeEntryPoints]:
    """`fake_entry_points` for the whole run."""
    with _new_scope() as fakes:
        yield fakes
