"""Nothing is left behind."""

import os
import string
import sys
import textwrap
from pathlib import Path

import pytest

from entrypoint_fakes import FakeEntryPoints

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")

SNAPSHOT = """
import importlib.metadata as m, multiprocessing, subprocess, tempfile
from entrypoint_fakes import FakeEntryPoints
def snapshot():
    classes = [dict(vars(c)) for c in (m.Distribution, m.EntryPoint, m.EntryPoints)]
    config = dict(multiprocessing.current_process()._config)
    files = os.listdir(tempfile.gettempdir())
    return dict(os.environ), sys.path[:], sys.meta_path[:], classes, config, files
before = snapshot()
"""


@pytest.fixture
def restores(python, untouched_env):
    """Runs a snippet in a new process, checks that it left no trace, and returns its result."""

    def run(snippet, **variables):
        source = f"{SNAPSHOT}{textwrap.dedent(snippet)}\nassert snapshot() == before, snapshot()"
        env = {name: v for name, v in (untouched_env | variables).items() if v is not None}
        return python(source, env=env)

    return run


@pytest.mark.parametrize("pythonpath", [None, "", "one", f"one{os.pathsep}{os.pathsep}two"])
def test_everything_is_restored_after_ctrl_c(restores, pythonpath):
    snippet = """
        try:
            with FakeEntryPoints() as fakes:
                fakes.add_module("tool", "def main(): pass")
                fakes.add_distribution("some-dist", "1").add("console_scripts", "tool", "tool:main")
                fakes.hide("pytest11")
                subprocess.run("tool", shell=True, check=True)
                result = os.environ["PYTHONPATH"].split(os.pathsep)
                raise KeyboardInterrupt
        except KeyboardInterrupt:
            pass
    """

    ours, *theirs = restores(snippet, PYTHONPATH=pythonpath, PYTHONDONTWRITEBYTECODE=None)

    assert ours
    assert theirs == (pythonpath.split(os.pathsep) if pythonpath else [])


@pytest.mark.parametrize("pythonpath", [None, "", "replaced"])
def test_an_inner_scope_restores_what_it_found(fake_entry_points, monkeypatch, python, pythonpath):
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if "fakes-site" not in entry])
    monkeypatch.delenv("PYTHONPATH")
    if pythonpath is not None:
        monkeypatch.setenv("PYTHONPATH", pythonpath)
    before = dict(os.environ), sys.path[:]

    with FakeEntryPoints() as inner:
        inner.add("demo", "mine", "json")
        assert python("result = names('demo')") == ["mine"]
        assert all(os.environ["PYTHONPATH"].split(os.pathsep))

    assert (dict(os.environ), sys.path) == before


def test_a_temporary_directory_with_an_awkward_name(restores, tmp_path):
    awkward = tmp_path / "it's a {é} $dir"
    awkward.mkdir()
    snippet = """
        with FakeEntryPoints() as fakes:
            fake = fakes.add("console_scripts", "tool", "gc:enable")
            subprocess.run("tool", shell=True, check=True)
        result = len(fake.loads)
    """

    assert restores(snippet, TMPDIR=str(awkward)) == 1


def test_what_others_add_to_pythonpath_is_kept(python, untouched_env):
    snippet = """
        from entrypoint_fakes import FakeEntryPoints
        os.environ["PYTHONPATH"] = "before"
        with FakeEntryPoints():
            os.environ["PYTHONPATH"] += os.pathsep + "meanwhile"
        result = os.environ["PYTHONPATH"].split(os.pathsep)
    """

    assert python(snippet, env=untouched_env) == ["before", "meanwhile"]


def test_an_inner_scope_leaves_no_file(fake_entry_points, running_worker):
    root = Path(fake_entry_points.environ["PYTHONPATH"].split(os.pathsep)[0]).parent

    def files():
        paths = (path for path in root.rglob("*") if path.is_file() and path.suffix != ".pyc")
        return sorted(str(path).rstrip(string.digits) for path in paths)

    before = files()
    with FakeEntryPoints() as fakes:
        fakes.add_module("tool", "def main(): pass")
        fakes.add("console_scripts", "tool", "tool:main")
        running_worker("sys.dont_write_bytecode = False; load('console_scripts', 'tool')")
        assert list(root.rglob("tool*.pyc"))

    assert files() == before
    assert not list(root.rglob("tool*"))


def test_scopes_may_end_in_any_order(restores):
    snippet = """
        first, second = FakeEntryPoints().__enter__(), FakeEntryPoints().__enter__()
        first.add("demo", "first", "json")
        second.add("demo", "second", "json")
        first.__exit__()
        result = names("demo")
        second.__exit__()
    """

    assert restores(snippet) == ["second"]


def test_threads_may_share_a_process(restores):
    snippet = """
        from concurrent.futures import ThreadPoolExecutor
        def own_fake_is_seen(number):
            with FakeEntryPoints() as fakes:
                fakes.add("demo", f"n{number}", "json")
                return f"n{number}" in names("demo")
        with ThreadPoolExecutor(4) as threads:
            result = all(threads.map(own_fake_is_seen, range(16)))
    """

    assert restores(snippet)


@needs_fork
@pytest.mark.parametrize("leave", ["sys.exit()", "os._exit(0)"], ids=["unwinds", "crashes"])
def test_a_forked_child_neither_removes_nor_adds_to_its_parents_fakes(restores, leave):
    snippet = f"""
        with FakeEntryPoints() as fakes:
            fakes.add("demo", "parent", "json")
            if not (pid := os.fork()):
                fakes.add("demo", "child", "json")
                assert names("demo") == ["child", "parent"]
                {leave}
            result = os.waitpid(pid, 0)[1], names("demo")
    """

    assert restores(snippet) == (0, ["parent"])
