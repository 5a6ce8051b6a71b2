"""Every use of what pytest and pluggy keep private. Tested on pytest 8.2 and the newest."""

import fcntl
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
from _pytest import assertion
from _pytest.junitxml import LogXML, bin_xml_escape, xml_key
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks

Handlers = Mapping[str, Callable[..., object]]

# Dropping the last reference to a fixture's generator would run its `finally` blocks.
_inherited: list[object] = []


def add_junit_property(config: pytest.Config, name: str, value: str) -> None:
    # The record_testsuite_property fixture would run in an xdist worker, where it does nothing.
    xml = config.stash.get(xml_key, None)
    # A session fixture that records one runs again for each isolated test.
    if xml and (name, bin_xml_escape(value)) not in xml.global_properties:
        xml.add_global_property(name, value)


def add_junit_attribute(item: pytest.Item, name: str, value: str) -> None:
    item.config.stash[xml_key].node_reporter(item.nodeid).add_attribute(name, value)


def junit_settings(config: pytest.Config) -> tuple[str, str] | None:
    xml = config.stash.get(xml_key, None)
    return (xml.logfile, xml.family) if xml else None


@contextmanager
def junit_forwarded(
    config: pytest.Config, settings: tuple[str, Any] | None, send: Callable[..., None]
) -> Iterator[None]:
    """Send the parent what `record_testsuite_property` and `record_xml_attribute` are given."""
    if settings is None:
        yield
        return

    class Forwarder(LogXML):
        def add_global_property(self, name: str, value: object) -> None:
            super().add_global_property(name, value)  # It checks the name.
            send("junit", True, str(name), str(value))

        def node_reporter(self, report: object) -> Any:
            return SimpleNamespace(
                add_attribute=lambda name, value: send("junit", False, str(name), str(value))
            )

    config.stash[xml_key] = Forwarder(settings[0], None, family=settings[1])
    try:
        yield
    finally:
        del config.stash[xml_key]


def rename(item: Any, name: str, nodeid: str, callspec_id: str, indices: dict[str, int]) -> None:
    """Seeds, snapshots and `tmp_path` go by a test's id."""
    item.name = name
    if hasattr(item, "_id"):  # Since pytest 9.2.
        item._id = type(item._id).parse(nodeid)
    else:
        item._nodeid = nodeid
    if hasattr(item, "callspec"):
        vars(item.callspec).update(_idlist=[callspec_id], indices=indices)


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


def intercept_hooks(
    config: pytest.Config, before: Handlers, after: Handlers, instead: Handlers
) -> None:
    """Call handlers, by hook name, around or instead of all the plugins' implementations.

    Those that come after are given the hook's result, and the others its arguments.
    """
    manager: Any = config.pluginmanager
    original = manager._inner_hookexec

    def execute(name: str, methods: Any, kwargs: Any, firstresult: bool) -> Any:
        if name in before:
            before[name](**kwargs)
        if name in instead:
            result = instead[name](**kwargs)
            return result if firstresult else []
        result = original(name, methods, kwargs, firstresult)
        if name in after:
            after[name](result)
        return result

    manager._inner_hookexec = execute


def forget_inherited_fixtures(session: pytest.Session) -> None:
    """Make a forked child set up its own fixtures, and never tear down its parent's."""
    stack = session._setupstate.stack
    _inherited.append(dict(stack))
    for finalizers, _ in stack.values():
        for finalizer in finalizers:
            if fixture := _fixture_of(finalizer):
                _inherited.append((fixture.cached_result, list(fixture._finalizers)))
                fixture.cached_result = None
                fixture._finalizers.clear()
    stack.clear()


def tear_down(item: pytest.Item, nextitem: pytest.Item | None) -> pytest.TestReport | None:
    """Tear down this process's fixtures that `nextitem` does not share. None if it has none."""
    state = item.session._setupstate
    return _as_teardown(item, lambda: state.teardown_exact(nextitem)) if state.stack else None


def tear_down_shared_fixtures(item: pytest.Item) -> pytest.TestReport | None:
    """Tear down this process's instances of the fixtures that the item uses. None if it has none.

    Those set up later go first, as they may rely on one without naming it.
    """
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    used = [fixture for overrides in definitions.values() for fixture in overrides]
    finish: list[Callable[[], object]] = []
    for finalizers, _ in item.session._setupstate.stack.values():
        for finalizer in list(finalizers):
            fixture = _fixture_of(finalizer)
            if fixture and (finish or (fixture in used and _has_teardown(fixture))):
                finish.append(finalizer)
                finalizers.remove(finalizer)

    def finish_all() -> None:
        with ExitStack() as stack:
            for finalizer in finish:
                stack.callback(finalizer)

    return _as_teardown(item, finish_all) if finish else None


def _fixture_of(finalizer: object) -> "pytest.FixtureDef[object] | None":
    fixture = getattr(getattr(finalizer, "func", None), "__self__", None)
    return fixture if isinstance(fixture, pytest.FixtureDef) else None


def _has_teardown(fixture: "pytest.FixtureDef[object]") -> bool:
    # pytest adds finalizers of its own: one for each dependent fixture, and one that calls a hook.
    return any(
        not _fixture_of(finalizer) and getattr(finalizer, "__module__", "") != "_pytest.fixtures"
        for finalizer in fixture._finalizers
    )


def _as_teardown(item: pytest.Item, work: Callable[[], None]) -> pytest.TestReport:
    capture = item.config.pluginmanager.getplugin("capturemanager")
    with capture.item_capture("teardown", item) if capture else nullcontext():
        call = pytest.CallInfo.from_call(
            work, "teardown", reraise=(pytest.exit.Exception, KeyboardInterrupt)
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
