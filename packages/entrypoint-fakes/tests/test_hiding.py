"""Hiding what is installed. This package's own entry points serve as the real ones."""

import os

import pytest

from entrypoint_fakes import FakeEntryPoints

OTHER_FACTS = """
    from importlib.metadata import files
    result = names("console_scripts"), version("entrypoint-fakes"), list(map(str, files("pytest")))
    result += ([str(file) for file in files("entrypoint-fakes")],)
"""


def test_one_entry_point_and_nothing_else(here, running_worker):
    plugins, facts = here("result = names('pytest11')"), here(OTHER_FACTS)
    others = [name for name in plugins if name != "entrypoint_fakes"]
    assert others != plugins

    with FakeEntryPoints() as fakes:
        fakes.hide("pytest11", "entrypoint_fakes")
        for place in (here, running_worker):
            assert place("result = names('pytest11')") == others
            assert place(OTHER_FACTS) == facts

    for place in (here, running_worker):
        assert place("result = names('pytest11')") == plugins


def test_a_group_in_a_new_child(fake_entry_points, new_worker, start_method):
    fake_entry_points.hide("pytest11")

    worker = new_worker(start_method)

    assert worker("result = names('pytest11')") == []
    assert worker("result = distribution('entrypoint-fakes').entry_points.groups") == {
        "console_scripts"
    }


def test_a_hide_covers_earlier_fakes_and_not_later_ones(fake_entry_points, here):
    fake_entry_points.add("pytest11", "earlier", "json")
    with FakeEntryPoints() as inner:
        inner.hide("pytest11")
        inner.add("pytest11", "later", "json")
        assert here("result = names('pytest11')") == ["later"]
    assert "earlier" in here("result = names('pytest11')")


def test_a_fake_takes_the_place_of_a_real_one(fake_entry_points, running_worker):
    fake_entry_points.add("pytest11", "entrypoint_fakes", "json")

    values = running_worker("result = [e.value for e in entry_points(name='entrypoint_fakes')]")

    assert values == ["json"]


def test_scopes_nest_across_processes(fake_entry_points, python):
    outer = fake_entry_points.add("demo", "outer", "json")
    fake_entry_points.add("demo", "unwanted", "json")
    fake_entry_points.hide("pytest11")
    snippet = """
        import subprocess
        from entrypoint_fakes import FakeEntryPoints
        code = (
            "from importlib.metadata import entry_points as e;"
            "print(*(x.name for g in ('demo', 'pytest11') for x in e(group=g) if x.load()))"
        )
        with FakeEntryPoints() as fakes:
            fakes.hide("demo", "unwanted")
            inner = fakes.add("pytest11", "inner", "json")
            printed = subprocess.check_output([sys.executable, "-c", code], text=True)
        result = printed.split(), len(inner.loads), names("demo"), names("pytest11")
    """

    assert python(snippet) == (["outer", "inner"], 1, ["outer", "unwanted"], [])
    assert len(outer.loads) == 1


@pytest.fixture
def sitecustomize(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("customized")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    return folder / "sitecustomize.py"


def test_an_existing_sitecustomize_still_runs(sitecustomize, fake_entry_points, python):
    sitecustomize.write_text("import sys\nsys.runs = getattr(sys, 'runs', 0) + 1\nmine = True")
    fake_entry_points.hide("pytest11")

    seen = python("import sitecustomize; result = sys.runs, sitecustomize.mine, names('pytest11')")

    assert seen == (1, True, [])


def test_a_broken_sitecustomize_is_still_reported(sitecustomize, fake_entry_points, python):
    sitecustomize.write_text("import a_missing_module")
    fake_entry_points.hide("pytest11")

    with pytest.raises(AssertionError, match="No module named 'a_missing_module'"):
        python("pass")
