"""The fixtures and markers, each in a pytest run of its own."""

from pathlib import Path

import pytest

HEADER = """
import os, sys, pytest
from importlib.metadata import entry_points
def names(group="demo"): return sorted(entry_points(group=group).names)
"""


@pytest.fixture
def write(pytester):
    return lambda **files: pytester.makepyfile(**{k: HEADER + v for k, v in files.items()})


def test_installed_and_unused_it_changes_nothing(write, run_pytest, untouched_env):
    write(
        test_it=f"""
def test_it(request):
    assert request.config.pluginmanager.has_plugin("entrypoint_fakes")
    assert request.fixturenames == ["request"]
    ours = sorted(name for name in sys.modules if "entrypoint_fakes" in name)
    assert ours == ["entrypoint_fakes", "entrypoint_fakes._pytest_plugin"]
    assert os.environ.get("PYTHONPATH") == {untouched_env.get("PYTHONPATH")!r}
    assert os.environ["PATH"] == {untouched_env["PATH"]!r}
    assert os.listdir(os.environ["TMPDIR"]) == []
"""
    )

    run_pytest().assert_outcomes(passed=1)


def test_the_plugin_imports_nothing_that_pytest_has_not(python, untouched_env):
    snippet = """
        import pytest
        before = set(sys.modules)
        import entrypoint_fakes._pytest_plugin
        result = sorted(set(sys.modules) - before)
    """

    assert python(snippet, env=untouched_env) == [
        "entrypoint_fakes",
        "entrypoint_fakes._pytest_plugin",
    ]


def test_each_scope_of_fixture(write, run_pytest, untouched_env):
    write(
        test_a="""
def test_add(fake_entry_points, fake_entry_points_module, fake_entry_points_session):
    fake_entry_points.add("demo", "function", "json")
    fake_entry_points_module.add("demo", "module", "json")
    fake_entry_points_session.add("demo", "session", "json")
    assert names() == ["function", "module", "session"]
class TestClass:
    def test_add(self, fake_entry_points_class):
        fake_entry_points_class.add("demo", "class", "json")
    def test_kept(self):
        assert names() == ["class", "module", "session"]
def test_after_the_class():
    assert names() == ["module", "session"]
""",
        test_b="def test_after_the_module(): assert names() == ['session']",
    )

    run_pytest().assert_outcomes(passed=5)
    assert not list(Path(untouched_env["TMPDIR"]).iterdir())


def test_markers(write, run_pytest):
    write(
        test_it="""
pytestmark = pytest.mark.hide_entry_point("pytest11")
class Plugin: pass
@pytest.fixture(scope="module")
def wider(): return names()
@pytest.fixture
def narrower(): return names()
@pytest.mark.fake_entry_point("demo", "one", Plugin)
@pytest.mark.fake_entry_point("demo", "two", target="json")
def test_needs_no_fixture(narrower, wider):
    assert (wider, narrower, names("pytest11")) == ([], ["one", "two"], [])
@pytest.mark.fake_entry_point("pytest11", "one", Plugin)
def test_receipts(fake_entry_points):
    assert entry_points(group="pytest11")["one"].load() is Plugin
    fake_entry_points["pytest11", "one"].assert_loaded()
@pytest.mark.parametrize(
    "expected", [pytest.param(["one"], marks=pytest.mark.fake_entry_point("demo", "one", "a")), []]
)
def test_one_parameter(expected):
    assert names() == expected
@pytest.mark.fake_entry_point("demo", "one", lambda: None)
def test_bad(): pass
"""
    )

    result = run_pytest("--strict-markers")

    result.assert_outcomes(passed=4, errors=1)
    result.stdout.fnmatch_lines(["E *ValueError: <lambda> is a lambda*"])


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_from_an_earlier_test_that_used_no_fakes(write, run_pytest, method):
    write(
        test_it=f"""
import multiprocessing
def load(): return [entry.load().__name__ for entry in entry_points(group="demo")]
@pytest.fixture(scope="session")
def pool():
    with multiprocessing.get_context({method!r}).Pool(1) as pool:
        yield pool
def test_before(pool):
    assert pool.apply(load) == []
def test_during(pool, fake_entry_points):
    fake = fake_entry_points.add("demo", "mine", names)
    assert pool.apply(load) == ["names"]
    fake.assert_loaded(in_child=True)
def test_after(pool):
    assert pool.apply(load) == []
    with multiprocessing.get_context({method!r}).Pool(1) as new_pool:
        assert new_pool.apply(load) == []
"""
    )

    run_pytest().assert_outcomes(passed=3)


def test_xdist_workers_never_see_each_others_fakes(write, run_pytest):
    write(
        test_it="""
import pathlib, time
def meet(step, worker_id):
    pathlib.Path(f"{step}-{worker_id}").touch()
    while len(list(pathlib.Path().glob(f"{step}-*"))) < 2:
        time.sleep(0.02)
def test_it(fake_entry_points, worker_id):
    try:
        fake_entry_points.add("demo", worker_id, "json")
    finally:
        meet("added", worker_id)
    seen = names()
    meet("looked", worker_id)
    assert seen == [worker_id]
"""
    )

    result = run_pytest("-n2", "--dist=each", plugins=["entrypoint_fakes", "xdist"])

    result.assert_outcomes(passed=2)


def test_an_interrupted_run_leaves_no_file(write, run_pytest, untouched_env):
    write(
        test_it="""
def test_it(fake_entry_points_session):
    fake_entry_points_session.add("demo", "mine", "json")
    assert os.listdir(os.environ["TMPDIR"])
    raise KeyboardInterrupt
"""
    )

    assert run_pytest().ret == pytest.ExitCode.INTERRUPTED
    assert not list(Path(untouched_env["TMPDIR"]).iterdir())
