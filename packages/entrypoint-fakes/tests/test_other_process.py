"""A test whose body runs in another process than its fixtures, as under vLLM's decorators."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from entrypoint_fakes import FakeEntryPoints

# With "spawn", a new interpreter unpickles the arguments and finds the test by its name.
DECORATOR = """
import functools, multiprocessing, os, pickle, subprocess, sys

CHILD = '''
import pickle, pkgutil, sys
name, arguments = pickle.load(sys.stdin.buffer)
pkgutil.resolve_name(name).__wrapped__(**arguments)
'''

def in_new_process(test):
    @functools.wraps(test)
    def wrapper(**arguments):
        if {method!r} == "fork":
            child = multiprocessing.get_context("fork").Process(target=test, kwargs=arguments)
            child.start()
            child.join()
            assert child.exitcode == 0
        else:
            job = pickle.dumps((test.__module__ + ":" + test.__name__, arguments))
            path = os.pathsep.join([os.getcwd(), os.environ["PYTHONPATH"]])
            env = dict(os.environ, PYTHONPATH=path)
            subprocess.run([sys.executable, "-c", CHILD], input=job, env=env, check=True)
    return wrapper
"""

TESTS = """
import subprocess, sys, threading
from importlib.metadata import distributions, entry_points
import pytest
from decorator import in_new_process

class Plugin: pass

def in_a_worker():
    code = "from importlib.metadata import entry_points as e\\n"
    code += "for each in e(group='demo'): each.load(); print(each.name)"
    return sorted(subprocess.check_output([sys.executable, "-c", code], text=True).split())

@pytest.fixture(scope="module")
def shared(fake_entry_points_module):
    fake_entry_points_module.add_reset(threading.Lock().locked)  # It cannot be pickled.
    return fake_entry_points_module.add("shared", "plugin", Plugin)

@pytest.fixture
def dist(fake_entry_points):
    dist = fake_entry_points.add_distribution("some-dist", "1.2")
    first = dist.add("demo", "first", "json")
    yield dist
    first.assert_loaded(in_child=True)

@in_new_process
@pytest.mark.fake_entry_point("demo", "marked", Plugin)
def test_the_scope(fake_entry_points):
    marked = fake_entry_points["demo", "marked"]
    assert entry_points(group="demo")["marked"].load() is Plugin
    with pytest.raises(AssertionError, match="loaded in the parent only"):
        marked.assert_loaded(in_child=True)
    added = fake_entry_points.add("demo", "added", Plugin)
    assert in_a_worker() == ["added", "marked"]
    marked.assert_loaded(in_child=True)
    added.assert_loaded(in_child=True)

@in_new_process
@pytest.mark.fake_entry_point("demo", "marked", Plugin)
def test_hiding(fake_entry_points):
    fake_entry_points.hide("demo")
    assert in_a_worker() == []
    with pytest.raises(AssertionError, match="hide"):
        fake_entry_points["demo", "marked"].assert_loaded()

@in_new_process
def test_a_fake(shared):
    with pytest.raises(AssertionError, match="never listed"):
        shared.assert_loaded()
    entry_points(group="shared")["plugin"].load()
    shared.assert_loaded()

@in_new_process
def test_a_distribution(dist):
    dist.add("demo", "second", Plugin)
    dist.add("demo", "third", Plugin)
    assert in_a_worker() == ["first", "second", "third"]
    assert {entry.dist.version for entry in entry_points(group="demo")} == {"1.2"}
    # As pluggy reads them.
    assert sum(len(each.entry_points.select(group="demo")) for each in distributions()) == 3

def test_nothing_is_left():
    assert in_a_worker() == []
"""


def test_fixtures_work_in_the_process_of_the_tests_body(pytester, run_pytest, untouched_env):
    for method in ("fork", "spawn"):
        pytester.makepyfile(decorator=DECORATOR.format(method=method), test_body=TESTS)

        run_pytest().assert_outcomes(passed=5)

        assert not any(Path(untouched_env["TMPDIR"]).glob("entrypoint-fakes-*"))


REPEATED = """
import subprocess, sys
from importlib.metadata import entry_points, version
import pytest
from decorator import in_new_process
from entrypoint_fakes import FakeEntryPoints

def set_up(fakes, number):
    fakes.add_module("some_plugin", f"X = {number}")
    return fakes.add_distribution("some-dist", str(number)).add("demo", "x", "some_plugin:X")

@pytest.fixture
def imported(fake_entry_points):
    set_up(fake_entry_points, 1)
    import some_plugin

@in_new_process
def test_again(imported):
    with FakeEntryPoints() as fakes:
        fake = set_up(fakes, 2)
        assert [entry.load() for entry in entry_points(group="demo")] == [2]
        assert version("some-dist") == "2"
        fake.assert_loaded()
        code = "import some_plugin; assert some_plugin.X == 2"
        subprocess.run([sys.executable, "-c", code], check=True)
        with pytest.raises(ValueError, match="exists already"):
            fakes.add_module("some_plugin", "")
        with pytest.raises(ValueError, match="exists already"):
            fakes.add_module("sitecustomize", "")
    assert [entry.load() for entry in entry_points(group="demo")] == [1]
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_may_repeat_its_parents_fakes(pytester, run_pytest, method):
    pytester.makepyfile(decorator=DECORATOR.format(method=method), test_body=REPEATED)

    run_pytest().assert_outcomes(passed=1)


class Plugin:
    pass


def test_a_copy_cleans_up_as_its_process_ends(fake_entry_points, untouched_env):
    fake_entry_points.add("demo", "mine", Plugin)  # Its module may have no importable name.
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).add('demo', 'new', 'json'))"

    printed = subprocess.check_output(
        [sys.executable, "-c", code], input=pickle.dumps(fake_entry_points), env=untouched_env
    )

    assert b"demo:new" in printed
    assert not any(Path(untouched_env["TMPDIR"]).iterdir())


def test_a_copy_in_the_same_process_ends_with_the_original(here):
    with FakeEntryPoints() as fakes:
        copy = pickle.loads(pickle.dumps(fakes))
        fake = copy.add("demo", "mine", "json")
        here("load('demo', 'mine')")
        sent = pickle.dumps(fake)

    assert here("result = names('demo')") == []
    pickle.loads(sent).assert_loaded()
    with pytest.raises(RuntimeError, match="not open"):
        copy.hide("demo")
