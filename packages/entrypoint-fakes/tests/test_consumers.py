"""The real libraries through which programs find their plugins."""

import functools
from importlib.metadata import entry_points

import pytest

from entrypoint_fakes import FakeEntryPoints

# Each defines `found(group)`, which maps names to something that has a `load()`.
CONSUMERS = {
    "importlib.metadata": "found = lambda group: {e.name: e for e in entry_points(group=group)}",
    "backport": """
import importlib_metadata as backport
found = lambda group: {e.name: e for e in backport.entry_points(group=group)}
""",
    "stevedore": """
from stevedore import ExtensionManager, NamedExtensionManager
found = lambda group: {e.name: e for e in NamedExtensionManager(group, []).list_entry_points()}
""",
    "pkg_resources": """
from pkg_resources import iter_entry_points
found = lambda group: {e.name: e for e in iter_entry_points(group)}
""",
}
LOOK = """
result = (
    {name: entry.load().__name__ for name, entry in found("demo").items()},
    "entrypoint_fakes" in found("pytest11"),
)
"""
BEFORE, DURING = ({}, True), ({"mine": "loads"}, False)


@pytest.fixture(params=CONSUMERS)
def look(request, tmp_path):
    """A snippet. stevedore's disk cache goes into the test's folder."""
    cache = f"os.environ['XDG_CACHE_HOME'] = {str(tmp_path / 'cache')!r}\n"
    return cache + CONSUMERS[request.param] + LOOK


def test_in_a_running_child_with_warm_caches(look, running_worker):
    assert running_worker(look) == BEFORE
    with FakeEntryPoints() as fakes:
        fake = fakes.add("demo", "mine", "json:loads")
        fakes.hide("pytest11", "entrypoint_fakes")
        assert running_worker(look) == DURING
    assert running_worker(look) == BEFORE
    assert [load.pid for load in fake.loads] == [running_worker.pid]


def test_in_a_new_child_which_leaves_no_cache_file(look, fake_entry_points, python, tmp_path):
    fake = fake_entry_points.add("demo", "mine", "json:loads")
    fake_entry_points.hide("pytest11", "entrypoint_fakes")

    assert python(look) == DURING
    fake.assert_loaded(in_child=True)
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("warm", [True, False], ids=["imported before", "imported within"])
def test_in_the_scopes_own_process(look, warm, python, untouched_env):
    snippet = f"""
        from entrypoint_fakes import FakeEntryPoints
        def look():
            exec({look!r}, scope := dict(globals()))
            return scope["result"]
        if {warm}:
            look()
        with FakeEntryPoints() as fakes:
            fake = fakes.add("demo", "mine", "json:loads")
            fakes.hide("pytest11", "entrypoint_fakes")
            during = look()
        result = during, look(), len(fake.loads)
    """

    assert python(snippet, env=untouched_env) == (DURING, BEFORE, 1)


def test_stevedore_builds_a_driver(fake_entry_points, python):
    fake_entry_points.add("demo", "mine", "fractions:Fraction")
    snippet = """
        from stevedore import DriverManager
        result = str(DriverManager("demo", "mine", invoke_on_load=True, invoke_args=(1, 3)).driver)
    """

    assert python(snippet) == "1/3"


def test_pkg_resources_sees_a_distribution_come_and_go(running_worker):
    snippet = """
        import pkg_resources
        try:
            result = pkg_resources.get_distribution("some-dist").version
        except pkg_resources.DistributionNotFound:
            pass
    """
    assert running_worker(snippet) is None
    with FakeEntryPoints() as fakes:
        fakes.add_distribution("some-dist", "1.2-3+cpu")
        assert running_worker(snippet) == "1.2.post3+cpu"
    assert running_worker(snippet) is None


def test_pkg_resources_keeps_what_the_program_added(python):
    snippet = """
        import pkg_resources
        from entrypoint_fakes import FakeEntryPoints
        pkg_resources.working_set.add(pkg_resources.Distribution("/x", None, "by-hand", "3"))
        with FakeEntryPoints() as fakes:
            fakes.add_distribution("some-dist", "1")
            result = [pkg_resources.get_distribution(d).version for d in ("by-hand", "some-dist")]
    """

    assert python(snippet) == ["3", "1"]


def test_an_unknown_version_of_a_consumer_still_imports(fake_entry_points, python, tmp_path):
    (tmp_path / "importlib_metadata.py").write_text("")
    snippet = """
        import warnings
        with warnings.catch_warnings(record=True) as caught:
            import importlib_metadata
        result = str(caught[0].message)
    """

    assert "does not know this version of importlib_metadata" in python(snippet)


def test_pluggy(fake_entry_points, running_worker):
    snippet = """
        import pluggy
        manager = pluggy.PluginManager("demo")
        manager.load_setuptools_entrypoints("demo")
        manager.load_setuptools_entrypoints("pytest11", name="entrypoint_fakes")
        result = {manager.get_name(p): d.project_name for p, d in manager.list_plugin_distinfo()}
    """
    assert running_worker(snippet) == {"entrypoint_fakes": "entrypoint-fakes"}

    fake = fake_entry_points.add_distribution("some-dist", "1.2").add("demo", "mine", "json")
    fake_entry_points.hide("pytest11")

    assert running_worker(snippet) == {"mine": "some-dist"}
    fake.assert_loaded(in_child=True)


def test_a_reset_keeps_a_users_cache_fresh():
    @functools.cache
    def discover():
        return sorted(entry_points(group="demo").names)

    assert discover() == []
    with FakeEntryPoints() as fakes:
        fakes.add("demo", "first", "json:loads")
        assert discover() == []
        fakes.add_reset(discover.cache_clear)
        assert discover() == ["first"]
        with FakeEntryPoints() as inner:
            inner.add("demo", "second", "json:dumps")
            assert discover() == ["first", "second"]
        assert discover() == ["first"]
    assert discover() == []


def test_a_failing_reset_stops_neither_teardown_nor_other_resets():
    seen = []

    def fail_at_teardown():
        if not entry_points(group="demo"):
            raise OSError("reset failed")

    fakes = FakeEntryPoints().__enter__()
    fakes.add("demo", "mine", "json:loads")
    fakes.add_reset(fail_at_teardown)
    fakes.add_reset(lambda: seen.append(len(entry_points(group="demo"))))

    with pytest.raises(OSError, match="reset failed"):
        fakes.__exit__(None, None, None)

    assert seen == [1, 0]
