"""Which processes see a fake, and what they see."""

import os
import subprocess
import sys

import pytest

from entrypoint_fakes import FakeEntryPoints


class Plugin:
    pass


def test_this_process_gets_the_very_object(fake_entry_points, here):
    fake_entry_points.add("demo", "mine", Plugin)

    assert here("result = load('demo', 'mine')") is Plugin


def test_a_new_child(fake_entry_points, new_worker, start_method):
    fake = fake_entry_points.add("demo", "mine", Plugin)
    worker = new_worker(start_method)

    assert worker("result = load('demo', 'mine').__name__") == "Plugin"
    assert [(load.pid, load.in_child) for load in fake.loads] == [(worker.pid, True)]


def test_a_running_child_sees_a_fake_come_and_go(new_worker, start_method):
    worker = new_worker(start_method)
    assert worker("result = names('demo')") == []

    with FakeEntryPoints() as fakes:
        fake = fakes.add("demo", "mine", Plugin)
        assert worker("result = load('demo', 'mine').__name__") == "Plugin"

    assert worker("result = names('demo')") == []
    fake.assert_loaded(in_child=True)


def test_changes_within_one_tick_of_the_clock_are_all_seen(here):
    for round_ in range(30):
        with FakeEntryPoints() as fakes:
            fakes.add("demo", f"round-{round_}", "json:loads")
            assert here("result = names('demo')") == [f"round-{round_}"]


def test_a_grandchild(fake_entry_points, python):
    fake = fake_entry_points.add("demo", "mine", "json:loads")

    child = python("""
        import subprocess
        code = "import importlib.metadata as m; m.entry_points(group='demo')['mine'].load()"
        subprocess.run([sys.executable, "-c", code], check=True)
        result = os.getpid()
    """)

    (load,) = fake.loads
    assert load.pid not in (os.getpid(), child)


def test_an_interpreter_without_the_package(fake_entry_points, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    bare = tmp_path / "bare" / ("Scripts" if os.name == "nt" else "bin") / "python"
    fake = fake_entry_points.add("demo", "mine", "json:loads")
    code = (
        "import importlib.metadata as m, importlib.util as u;"
        "m.entry_points(group='demo')['mine'].load(); assert not u.find_spec('pytest')"
    )

    subprocess.run([bare, "-c", code], check=True)

    fake.assert_loaded(in_child=True)


def test_a_replaced_environment_needs_environ(fake_entry_points, python):
    fake_entry_points.add("demo", "mine", "json:loads")
    essentials = {name: os.environ[name] for name in ["SYSTEMROOT"] if name in os.environ}

    assert python("result = names('demo')", env=essentials) == []
    assert python("result = names('demo')", env=essentials | fake_entry_points.environ) == ["mine"]


@pytest.mark.parametrize("flag", ["-I", "-E"])
def test_flags_that_ignore_pythonpath_are_a_limit(fake_entry_points, python, flag):
    fake_entry_points.add("demo", "mine", "json:loads")

    assert python("result = names('demo')", flag) == []


def test_pythonpath_replaced_before_the_fake(fake_entry_points, python, monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    fake_entry_points.add("demo", "mine", "json:loads")

    assert python(f"result = names('demo'), {str(tmp_path)!r} in sys.path") == (["mine"], True)


def test_without_pytest_a_pool_from_an_earlier_scope(python, untouched_env):
    snippet = """
        from multiprocessing import get_context
        from entrypoint_fakes import FakeEntryPoints
        count = "len(__import__('importlib.metadata').metadata.entry_points(group='demo'))"
        with FakeEntryPoints():
            pool = get_context("spawn").Pool(1)
            result = [pool.apply(eval, [count])]
        result.append(pool.apply(eval, [count]))
        with FakeEntryPoints() as fakes:
            fakes.add("demo", "mine", "json:loads")
            result.append(pool.apply(eval, [count]))
        result += [pool.apply(eval, [count]), "pytest" in sys.modules]
        pool.terminate()
    """

    assert python(snippet, env=untouched_env) == [0, 0, 1, 0, False]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no forkserver")
def test_a_forkserver_from_before_any_scope(python, untouched_env):
    snippet = """
        import subprocess
        from multiprocessing import get_context
        from entrypoint_fakes import FakeEntryPoints
        query = "__import__('importlib.metadata').metadata.entry_points"
        def look():
            load = f"[e.load().__name__ for e in {query}(group='demo')]"
            grandchild = [sys.executable, "-c", f"print({load})"]
            with get_context("forkserver").Pool(1) as pool:
                return (
                    pool.apply(eval, [load]),
                    pool.apply(eval, [f"bool({query}(group='pytest11'))"]),
                    pool.apply(subprocess.check_output, [grandchild], {"text": True}).strip(),
                )
        result = [look()]
        with FakeEntryPoints() as fakes:
            fake = fakes.add("demo", "mine", "json:loads")
            fakes.hide("pytest11")
            result.append(look())
        result += [look(), len(fake.loads)]
    """

    unseen, seen = ([], True, "[]"), (["loads"], False, "['loads']")
    assert python(snippet, env=untouched_env) == [unseen, seen, unseen, 2]
