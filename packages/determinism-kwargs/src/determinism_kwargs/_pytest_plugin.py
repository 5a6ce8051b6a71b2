"""The `determinism` marker and fixture: thin wrappers over `Profile.apply_env`."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ._profile import Profile

_MARKED: pytest.StashKey[tuple[Profile, ExitStack]] = pytest.StashKey()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "determinism(level='minimal', *, platform=None, file=None): set that profile's "
        "environment variables for the test; the `determinism` fixture gives the profile",
    )


# A hook and no fixture, so that the variables are set before a module's engine boots. Plain hooks
# of installed plugins run after pytest has evaluated skip marks and before it sets up fixtures.
def pytest_runtest_setup(item: pytest.Item) -> None:
    if marker := item.get_closest_marker("determinism"):
        stack = ExitStack()
        item.stash[_MARKED] = stack.enter_context(_marked(marker, item.config).apply_env()), stack


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None]:
    try:
        return (yield)
    finally:
        _restore(item)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    try:
        return (yield)
    finally:
        _restore(item)  # After Ctrl-C there is no teardown.


@pytest.fixture
def determinism(request: pytest.FixtureRequest) -> Iterator[Profile]:
    """The profile that the `determinism` marker names, or the default, with its variables set."""
    if marked := request.node.stash.get(_MARKED, None):
        yield marked[0]
    else:
        from ._api import profile

        with profile().apply_env() as default:
            yield default


def _marked(marker: pytest.Mark, config: pytest.Config) -> Profile:
    from ._api import profile
    from ._errors import ProfileError

    options = dict(marker.kwargs)
    if len(marker.args) == 1 and "level" not in options:
        options["level"] = marker.args[0]
    elif marker.args:
        problem = f"it takes one level, and got {marker.args!r}."
        raise pytest.fail.Exception(f"@pytest.mark.determinism: {problem}", pytrace=False)
    if unknown := sorted(options.keys() - {"level", "platform", "file"}):
        problem = f"it takes level, platform and file, not {', '.join(unknown)}."
        raise pytest.fail.Exception(f"@pytest.mark.determinism: {problem}", pytrace=False)
    if options.get("file") is not None:
        options["file"] = config.rootpath / options["file"]
    try:
        return profile(**options)
    except ProfileError as error:
        raise pytest.fail.Exception(f"@pytest.mark.determinism: {error}", pytrace=False) from None


def _restore(item: pytest.Item) -> None:
    if marked := item.stash.get(_MARKED, None):
        del item.stash[_MARKED]
        marked[1].close()
