"""Every use of what pytest and pluggy keep private. Tested on pytest 8 and 9."""

import fcntl
import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pytest
from _pytest import assertion
from _pytest.junitxml import xml_key
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks

Handlers = Mapping[str, Callable[..., object]]

# Dropping the last reference to a fixture's generator would run its `finally` blocks.
_inherited: list[object] = []


def add_junit_property(config: pytest.Config, name: str, value: str) -> None:
    # The record_testsuite_property fixture would run in an xdist worker, where it does nothing.
    if xml := config.stash.get(xml_key, None):
        xml.add_global_property(name, value)


def collect(session: pytest.Session, path: Path) -> None:
    """Collect a path as if it had been given on the command line, whatever its name."""
    assertion.pytest_collection(session)
    session.perform_collect([str(path)])


def never_runs(item: pytest.Item) -> bool:
    """Whether skip, skipif or xfail(run=False) settles the test, with no process or lease."""
    try:
        if evaluate_skip_marks(item):
            return True
        xfail = evaluate_xfail_marks(item)
    except (Exception, pytest.fail.Exception):
        return True  # pytest's own set-up reports the broken condition.
    return bool(xfail and not xfail.run and not item.config.getoption("runxfail"))


def intercept_hooks(config: pytest.Config, before: Handlers, instead: Handlers) -> None:
    """Call handlers, by hook name, before or instead of all the plugins' implementations."""
    manager: Any = config.pluginmanager
    original = manager._inner_hookexec

    def execute(name: str, methods: Any, kwargs: Any, firstresult: bool) -> Any:
        if name in before:
            before[name](**kwargs)
        if name not in instead:
            return original(name, methods, kwargs, firstresult)
        result = instead[name](**kwargs)
        return result if firstresult else []

    manager._inner_hookexec = execute


def forget_inherited_fixtures(session: pytest.Session) -> None:
    """Make a forked child set up its own fixtures, and never tear down its parent's."""
    stack = session._setupstate.stack
    _inherited.append(dict(stack))
    for finalizers, _ in stack.values():
        for finalizer in finalizers:
            fixture = getattr(getattr(finalizer, "func", None), "__self__", None)
            if isinstance(fixture, pytest.FixtureDef):
                _inherited.append((fixture.cached_result, list(fixture._finalizers)))
                fixture.cached_result = None
                fixture._finalizers.clear()
    stack.clear()


def tear_down(item: pytest.Item, nextitem: pytest.Item | None) -> pytest.TestReport | None:
    """Tear down this process's fixtures that `nextitem` does not share. None if it has none."""
    state = item.session._setupstate
    if not state.stack:
        return None
    capture = item.config.pluginmanager.getplugin("capturemanager")
    with capture.item_capture("teardown", item) if capture else nullcontext():
        call = pytest.CallInfo.from_call(
            lambda: state.teardown_exact(nextitem),
            "teardown",
            reraise=(pytest.exit.Exception, KeyboardInterrupt),
        )
    return pytest.TestReport.from_item_and_call(item, call)


def base_temp(config: Any) -> str | None:
    factory = getattr(config, "_tmp_path_factory", None)
    return str(factory.getbasetemp()) if factory else None


def share_base_temp(config: Any, folder: str | None) -> None:
    """Use the parent's folder for `tmp_path`. Passing it as --basetemp would empty it."""
    if folder:
        config._tmp_path_factory._given_basetemp = Path(folder)
        config._tmp_path_factory._basetemp = Path(folder)


def share_log_file(config: pytest.Config) -> None:
    """Append to --log-file, so as not to write over the lines that children add."""
    plugin = config.pluginmanager.getplugin("logging-plugin")
    if plugin and (stream := plugin.log_file_handler.stream):
        fcntl.fcntl(stream, fcntl.F_SETFL, fcntl.fcntl(stream, fcntl.F_GETFL) | os.O_APPEND)


def capture_into(config: pytest.Config, stdout: int, stderr: int) -> None:
    """Capture into the parent's files, so that the output survives a crash."""
    for capture, file in zip(_descriptor_captures(config), (stdout, stderr), strict=False):
        os.dup2(file, capture.tmpfile.fileno(), inheritable=False)


def redirect_terminal(config: pytest.Config, stdout: int, stderr: int) -> None:
    """Send output that is not captured to these files. Capturing must be suspended."""
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    for capture, file in zip(_descriptor_captures(config), (stdout, stderr), strict=False):
        os.dup2(file, capture.targetfd_save, inheritable=False)


def _descriptor_captures(config: pytest.Config) -> list[Any]:
    manager = config.pluginmanager.getplugin("capturemanager")
    captures = manager and manager._global_capturing
    pair = (captures.out, captures.err) if captures else ()
    return [capture for capture in pair if hasattr(capture, "targetfd_save")]
