"""What a fake can point to."""

import functools
import importlib.metadata
import json
import shutil
import subprocess
import sys

import pytest

from entrypoint_fakes import FakeEntryPoints


class Outer:
    class Inner:
        pass

    @classmethod
    def create(cls):
        pass


def entry(group="demo", name="mine"):
    return importlib.metadata.entry_points(group=group)[name]


@pytest.mark.parametrize(
    ("target", "value", "loaded"),
    [
        ("json:loads", "json:loads", json.loads),
        ("json:JSONDecoder.decode", "json:JSONDecoder.decode", json.JSONDecoder.decode),
        ("json", "json", json),
        (json, "json", json),
        (json.JSONDecoder, "json.decoder:JSONDecoder", json.JSONDecoder),
        (len, "builtins:len", len),
    ],
)
def test_behaves_as_an_installed_entry_point(fake_entry_points, target, value, loaded):
    fake = fake_entry_points.add("demo", "mine", target)

    assert type(entry()) is importlib.metadata.EntryPoint
    assert entry().value == fake.value == value
    assert entry().load() is loaded
    assert importlib.metadata.version(entry().dist.name) == entry().dist.version


def test_nested_objects_of_a_test_module(fake_entry_points, python):
    fake_entry_points.add("demo", "class", Outer.Inner)
    fake_entry_points.add("demo", "method", Outer.create)

    found = python("result = [load('demo', name).__qualname__ for name in names('demo')]")

    assert found == ["Outer.Inner", "Outer.create"]


@pytest.mark.parametrize("mode", ["prepend", "append", "importlib"])
def test_test_modules_and_conftests_load_in_a_child(pytester, run_pytest, mode):
    """With folders that are no identifiers, several conftest.py, and a decoy beside the child."""
    conftest = """
        import pytest
        class FromConftest:
            origin = {0!r}
        @pytest.fixture
        def from_conftest():
            return FromConftest
    """
    test = """
        import os, subprocess, sys
        from importlib.metadata import entry_points
        {1}
        class FromTest:
            origin = {0!r} + SUFFIX
        def test_it(fake_entry_points, from_conftest, tmp_path):
            fake_entry_points.add("demo", "a", FromTest)
            fake_entry_points.add("demo", "b", from_conftest)
            assert [entry_points(group="demo")[n].load() for n in "ab"] == [FromTest, from_conftest]
            for decoy in ("conftest", "tests"):
                (tmp_path / f"{{decoy}}.py").write_text("raise SystemExit('decoy')")
            code = (
                "from importlib.metadata import entry_points as e;"
                "print(*(e(group='demo')[name].load().origin for name in 'ab'))"
            )
            printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
            assert printed.split() == [{0!r} + "!", {0!r}]
    """
    pytester.makeini("[pytest]\npythonpath = support")
    pytester.makepyfile(
        **{
            "support/helper": "SUFFIX = '!'",
            "my-project/conftest": conftest.format("one"),
            "my-project/test_one": test.format("one", "from helper import SUFFIX"),
            "2nd/conftest": conftest.format("two"),
            "2nd/test-two_test": test.format("two", "from helper import SUFFIX"),
            "tests/__init__": "",
            "tests/sibling": "SUFFIX = '!'",
            "tests/conftest": conftest.format("three"),
            "tests/test_three": test.format("three", "from .sibling import SUFFIX"),
        }
    )

    # In append mode, pytest itself cannot import two conftest.py that are outside packages.
    folders = ["my-project", "tests"] if mode == "append" else ["2nd", "my-project", "tests"]

    run_pytest(f"--import-mode={mode}", *folders).assert_outcomes(passed=len(folders))


def test_text_may_name_a_module_on_this_processs_path_only(
    fake_entry_points, python, monkeypatch, tmp_path_factory
):
    folder = tmp_path_factory.mktemp("only-here")
    (folder / "not_imported_yet.py").write_text("plugin = 42")
    monkeypatch.syspath_prepend(folder)

    fake_entry_points.add("demo", "mine", "not_imported_yet:plugin")

    assert python("result = load('demo', 'mine')") == 42
    assert "not_imported_yet" not in sys.modules


def make_local():
    class Local:
        pass

    return Local


def renamed():
    pass


renamed.__qualname__ = "no_such_name"


@pytest.mark.parametrize(
    ("target", "problem"),
    [
        (lambda: None, "is a lambda"),
        (make_local(), "is local to a function"),
        (type("Script", (), {"__module__": "__main__"}), "belongs to __main__"),
        ("__main__:plugin", "belongs to __main__"),
        (renamed, "cannot be imported as"),
    ],
)
def test_what_a_child_cannot_import_is_refused(fake_entry_points, target, problem):
    with pytest.raises(ValueError, match=f"{problem}.*Define it at the top level"):
        fake_entry_points.add("demo", "mine", target)


@pytest.mark.parametrize(
    "target",
    [
        *["", ":", "a:", ":b", "a:b:c", "a b", "a-b:c", "a..b", "a:b\n[x]", "a/b.py:c", "1a"],
        *[None, 42, Outer(), functools.partial(len)],
    ],
    ids=lambda target: target if isinstance(target, str) else type(target).__name__,
)
def test_a_malformed_target_is_refused(fake_entry_points, target):
    with pytest.raises(ValueError, match=r"is not a valid target.*module:attr"):
        fake_entry_points.add("demo", "mine", target)


def test_source_text_is_replaced_in_a_running_child(running_worker, here):
    running_worker("sys.dont_write_bytecode = False")
    for answer in (1, 2):  # The same name and size, most likely within the same second.
        with FakeEntryPoints() as fakes:
            fakes.add_module("from_text", f"\n    plugin = 'é{answer}'\n")
            fakes.add("demo", "mine", "from_text:plugin")
            assert running_worker("result = load('demo', 'mine')") == f"é{answer}"
            assert here("result = load('demo', 'mine')") == f"é{answer}"

    with pytest.raises(ModuleNotFoundError):
        here("import from_text")
    with pytest.raises(ModuleNotFoundError):
        running_worker("names('demo'); import from_text")


def test_a_whole_distribution(fake_entry_points, running_worker):
    dist = fake_entry_points.add_distribution("Some.Dist", "1.2+cpu", requires=["numpy>=2"])
    assert running_worker("result = version('some-dist')") == "1.2+cpu"

    dist.add("demo", "mine", "json:loads")
    dist.add("other", "a name: with spaces é", "json:dumps")

    assert running_worker("result = names('other')") == ["a name: with spaces é"]
    found = entry().dist
    assert (found.name, found.version, found.requires) == ("Some.Dist", "1.2+cpu", ["numpy>=2"])
    assert {file.name for file in found.files if file.locate().exists()} >= {"METADATA", "RECORD"}


def test_a_fake_distribution_takes_the_place_of_a_real_one(running_worker):
    snippet = """
        from importlib.metadata import distributions
        every_entry = [entry.name for dist in distributions() for entry in dist.entry_points]
        result = version("entrypoint-fakes"), "entrypoint_fakes" in every_entry
    """
    real = running_worker(snippet)
    with FakeEntryPoints() as fakes:
        fakes.add_distribution("entrypoint-fakes", "99")
        assert running_worker(snippet) == ("99", False)
    assert running_worker(snippet) == real
    assert real[1]


def test_a_console_script_runs_from_path(running_worker):
    with FakeEntryPoints() as fakes:
        fakes.add_module("tool", "import sys\ndef main():\n    print(sys.argv[1:])\n    return 3")
        fake = fakes.add("console_scripts", "tool", "tool:main")
        program = running_worker("import shutil; result = shutil.which('tool')")
        done = subprocess.run([program, "a b", "$HOME"], capture_output=True, text=True)

    assert (done.returncode, done.stdout.strip()) == (3, "['a b', '$HOME']")
    fake.assert_loaded(in_child=True)
    assert shutil.which("tool") != program
