"""Bad input is refused at once, and changes nothing."""

import re
import threading
from importlib.metadata import distributions

import pytest

from entrypoint_fakes import FakeEntryPoints


@pytest.mark.parametrize(
    "name", ["", "a\nb", "a\n", "a\u2028b", "[a]", "a]", "a=b", " a", "a ", "#a", "\udc80", 3]
)
def test_entry_point_names(fake_entry_points, name):
    message = re.escape(f"{name!r} is not a valid entry point name")
    with pytest.raises(ValueError, match=message):
        fake_entry_points.add("demo", name, "json")
    with pytest.raises(ValueError, match=message):
        fake_entry_points.hide("demo", name)


@pytest.mark.parametrize("group", ["", "a\nb", "a]", "[a", "a b", None])
def test_groups(fake_entry_points, group):
    with pytest.raises(ValueError, match="not a valid entry point group"):
        fake_entry_points.add(group, "mine", "json")
    with pytest.raises(ValueError, match="not a valid entry point group"):
        fake_entry_points.hide(group)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f.add("demo", "taken", "json"), r"faked already.*hide\('demo', 'taken'\)"),
        (lambda f: f.add_failing("demo", "taken"), "faked already"),
        (lambda f: f.add_failing("demo", "mine", ImportError), "not an exception"),
        (lambda f: f.add_failing("demo", "mine", OSError(threading.Lock())), "plain arguments"),
        (lambda f: f.add("console_scripts", "../tool", "a:b"), "not a valid script name"),
        (lambda f: f.add("console_scripts", "tool", "module"), "needs a function"),
        (lambda f: f.add_distribution("Taken.Dist", "2"), "faked already"),
        (lambda f: f.add_distribution("../dist", "1"), "not a valid distribution name"),
        (lambda f: f.add_distribution("dist", "1\nName: x"), "not a valid version"),
        (lambda f: f.add_distribution("dist", "latest"), "not a valid version"),
        (lambda f: f.add_distribution("dist", 1.2), "version as a string"),
        (lambda f: f.add_distribution("dist", "1", requires="numpy"), "Pass a list"),
        (lambda f: f.add_distribution("dist", "1", requires=["a\nb"]), "not a valid requirement"),
        (lambda f: f.add_distribution("d" * 300, "1"), "too long"),
        (lambda f: f.add_module("json", ""), "exists already"),
        (lambda f: f.add_module("sitecustomize", ""), "exists already"),
        (lambda f: f.add_module("a.b", ""), "not a valid module name"),
        (lambda f: f.add_module("mine", b""), "as a str"),
        (lambda f: f.add_module("mine", "\udc80"), "surrogates"),
        (lambda f: f.add_reset("cache_clear"), "not callable"),
    ],
)
def test_a_refused_call_changes_nothing(fake_entry_points, here, call, message):
    fake_entry_points.add_distribution("taken-dist", "1").add("demo", "taken", "json")
    before = len(list(distributions()))

    with FakeEntryPoints() as inner:
        with pytest.raises((ValueError, OSError), match=message):
            call(inner)
        inner.hide("some.other.group")

        assert here("result = names('demo')") == ["taken"]
        assert len(list(distributions())) == before


def test_a_scope_must_be_open_and_may_be_opened_again(here):
    fakes = FakeEntryPoints()
    with pytest.raises(RuntimeError, match="not open"):
        fakes.hide("demo")
    with fakes:
        dist = fakes.add_distribution("some-dist", "1")
        with pytest.raises(RuntimeError, match="open already"):
            fakes.__enter__()
    with pytest.raises(RuntimeError, match="not open"):
        fakes.add("demo", "late", "json")
    with fakes:
        with pytest.raises(RuntimeError, match="scope that has ended"):
            dist.add("demo", "late", "json")
        fakes.add("demo", "again", "json")
        assert here("result = names('demo')") == ["again"]
