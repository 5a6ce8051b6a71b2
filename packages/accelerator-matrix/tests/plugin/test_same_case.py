"""A new interpreter runs the very case that is reported, or the test is an error that says why."""

import pytest

# What a set, a clock or a random number does now and then, this does every time.
HEAD = """
import collections, dataclasses, functools, os, random, threading, unittest
import pytest
from helpers import note

pytestmark = pytest.mark.isolated
IN_PARENT = os.environ.setdefault("PARENT", str(os.getpid())) == str(os.getpid())

def shuffled(values):
    return list(values) if IN_PARENT else list(values)[::-1]
"""
FORKSERVER = "--start-method=forkserver"


def test_cases_in_another_order_keep_their_ids_and_outcomes(project):
    project.write(
        conftest="""
import os, pytest

def pytest_generate_tests(metafunc):
    if "generated" in metafunc.fixturenames:
        metafunc.parametrize("generated", metafunc.module.shuffled([["bad"], ["good"]]))
""",
        test_it=HEAD
        + """
@dataclasses.dataclass
class Config:
    method: str = dataclasses.field(repr=False)

def returning(value):
    return lambda: value

def made_class(value):
    return type("Made", (), {"method": value})

BAD, GOOD, BY_NAME = object(), object(), {"bad": threading.Event(), "good": threading.Event()}

@pytest.fixture(params=shuffled([("bad",), ("good",)]))
def from_fixture(request):
    return request.param

def cases(make):
    return pytest.mark.parametrize("case", shuffled([make("bad"), make("good")]))

@cases(lambda name: (name, frozenset("abcdefgh")))
def test_tuple(case, request):
    assert request.node.nodeid.endswith("[case0]") == (case[0] == "bad")
    assert request.node.name == f"test_tuple[{request.node.callspec.id}]"
    assert case[0] != "bad"

@cases(Config)
def test_object(case): assert case.method != "bad"

@cases(returning)
def test_closure(case): assert case() != "bad"

@cases(made_class)
def test_class(case): assert case.method != "bad"

@cases({"bad": BAD, "good": GOOD}.get)
def test_sentinel(case): assert case is not BAD

@cases(BY_NAME.get)
def test_unpicklable(case): assert case is not BY_NAME["bad"]

@pytest.mark.parametrize("case", shuffled([1, "1"]))
def test_colliding_ids(case): assert case != 1

@pytest.mark.parametrize("case", shuffled(["bad", "good"]), ids=["first", "second"])
def test_listed_ids(case): assert case != "bad"

def test_fixture(from_fixture): assert from_fixture != ("bad",)

def test_generated(generated): assert generated != ["bad"]
""",
    )
    run = project.run(FORKSERVER)
    assert list(run.outcomes.values()) == ["failed", "passed"] * 10
    assert "assert 'bad' != 'bad'" in run.text["test_tuple[case0]"]


@pytest.mark.parametrize("start", ["--start-method=spawn", FORKSERVER])
def test_a_set_under_another_hash_seed(project, start):
    project.write(
        conftest="import os; os.environ['PYTHONHASHSEED'] = '2'",
        test_it=HEAD
        + """
CASES = list({("ngram", 1), ("eagle", 2), ("medusa", 3)})
note("in_parent" if IN_PARENT else "in_child", CASES.index(("eagle", 2)))

@pytest.mark.parametrize("config", CASES)
def test_it(config): assert config[0] != "eagle"
""",
    )
    run = project.run(start, PYTHONHASHSEED="0")
    [position] = project.pids("in_parent")
    assert project.pids("in_child") != [position]
    assert list(run.outcomes.values()) == [
        "failed" if i == position else "passed" for i in range(3)
    ]


def test_a_case_that_cannot_be_had_again_is_an_error_that_names_the_cause(project):
    project.write(
        conftest="""
import pytest

def pytest_collection_modifyitems(items):
    for item in items:
        if item.name == "test_marker" and item.module.IN_PARENT:
            item.add_marker(pytest.mark.xfail(raises=KeyError))
""",
        test_it=HEAD
        + """
class Quiet:
    def __init__(self): self.inner = [IN_PARENT]
    def __repr__(self): return "Quiet()"

@pytest.mark.parametrize("same", [1])
@pytest.mark.parametrize("value", [IN_PARENT], ids=["id"])
def test_value(same, value): pass

@pytest.mark.parametrize("value", [Quiet()])
def test_hidden(value): pass

@pytest.mark.parametrize("value", [object(), object()])
def test_twins(value): pass

@pytest.mark.parametrize("value", [pytest.param(object(), id=name) for name in "ab"])
def test_named_twins(value): pass

def make(value):
    def test(): assert value != "bad"
    return test

for number, value in enumerate(shuffled(["bad", "good"])):
    globals()[f"test_made_{number}"] = make(value)
    globals()[f"TestMade{number}"] = type(
        f"TestMade{number}", (), {"value": value, "test_it": lambda self: None}
    )

def test_marker(): pass
""",
    )
    run = project.run(FORKSERVER)
    causes = {
        "test_value[id-1]": "\n  value: True in pytest's process, False in the new one\nEach",
        "test_hidden[value0]": "value: Quiet() in pytest's process, one that differs inside",
        "test_twins[value0]": "pytest.param(..., id=...)",
        "test_twins[value1]": "cannot tell the case value=<object",
        "test_made_0": "test_made_0 is made from other values",
        "test_made_1": "--start-method fork",
        "TestMade0::test_it": "made from other values",
        "TestMade1::test_it": "made from other values",
        "test_marker": "lacks its marker 'xfail'",
    }
    named = {"test_named_twins[a]": "passed", "test_named_twins[b]": "passed"}
    assert run.outcomes == dict.fromkeys(causes, "setup error") | named
    assert [name for name, cause in causes.items() if cause not in run.text[name]] == []


def test_a_case_whose_id_changes_too_is_compared_with_the_one_in_its_place(project):
    project.write(
        test_it=HEAD
        + """
@pytest.mark.parametrize("value", [f"{name}{IN_PARENT}" for name in "ab"])
def test_it(value): pass
""",
    )
    run = project.run(FORKSERVER)
    assert "'bTrue' in pytest's process, 'bFalse' in the new one" in run.text["test_it[bTrue]"]


def test_what_differs_harmlessly_is_no_error(project):
    project.write(
        test_it=HEAD
        + """
import logging, pathlib, re
from unittest import mock

class Lazy:
    def __init__(self):
        self.itself, self._hash = self, os.getpid()
    @functools.cached_property
    def pid(self): return os.getpid()

LAZY, SHARED = Lazy(), []
if IN_PARENT:
    LAZY.pid
ODD = [LAZY, mock.MagicMock(), threading.Lock(), re.compile("a"), logging.getLogger("a"), os]
ODD += [pathlib.Path("a"), float("nan"), 10**5000, "\\ud800", (x for x in "a"), ValueError("a")]

@pytest.mark.parametrize("value", [ODD])
def test_odd(value): pass

@pytest.mark.parametrize("value", [[1], [1]])
def test_duplicates(value): pass

@pytest.mark.parametrize("value", [SHARED])
def test_changed_by_an_earlier_test(value): pass

@pytest.mark.parametrize("value", [random.random()])
def test_drawn(value, request): assert request.node.name == f"test_drawn[{value}]"
""",
        test_a="""
import random
random.random()
def test_plain():
    import test_it
    test_it.SHARED.append(1)
""",
    )
    assert list(project.run(FORKSERVER).outcomes.values()) == ["passed"] * 6


def test_markers_are_those_that_the_parent_gave(project):
    project.write(
        conftest="""
import pytest

def pytest_collection_modifyitems(items):
    items[0].add_marker(pytest.mark.xfail(reason="first of the run"))
    items[-1].add_marker(pytest.mark.filterwarnings("error"))
""",
        test_a="import pytest, warnings\n"
        "@pytest.mark.isolated\ndef test_first(): warnings.warn('a'); assert False",
        test_b="import pytest, warnings\n"
        "@pytest.mark.isolated\ndef test_last(): warnings.warn('b')",
    )
    run = project.run(FORKSERVER)
    assert run.outcomes == {"test_first": "xfailed", "test_last": "failed"}
    assert "assert False" in run.text["test_first"]


def test_seeds_and_options_that_plugins_chose_reach_the_child(project, method):
    project.write(
        conftest="""
import os, random, shutil, tempfile

def pytest_addoption(parser):
    parser.addoption("--seed", default="any")
    parser.addoption("--port")
    parser.addoption("--words", default="a,b")

def pytest_configure(config):
    option = config.option
    config.kept = [os.getpid() if option.seed == "any" else option.seed, option.port or os.getpid()]
    option.seed, option.port = config.kept
    option.words = option.words.split(",")
    option.folder = tempfile.mkdtemp(dir=".")
    config.other_seed = os.getpid()

def pytest_sessionstart(session):
    session.config.option.late = os.getpid()

def pytest_unconfigure(config):
    shutil.rmtree(config.option.folder)
""",
        test_it=HEAD
        + """
@pytest.mark.parametrize("turn", [1, 2])
def test_it(pytestconfig, turn):
    option, parent = pytestconfig.option, int(os.environ["PARENT"])
    assert {*pytestconfig.kept, pytestconfig.other_seed, option.seed, option.late} == {parent}
    assert option.words == ["a", "b"] and os.path.isdir(option.folder)
""",
    )
    assert project.run(method).status == 0


def test_random_numbers_are_those_of_a_plain_run(project, method):
    project.write(
        test_it="""
        import random, pytest
        random.seed(7)
        EXPECTED = random.Random(7).choices(range(10**6), k=4)

        @pytest.mark.parametrize(
            "turn", [0, *(pytest.param(n, marks=pytest.mark.isolated) for n in (1, 2)), 3]
        )
        def test_it(turn):
            assert random.choices(range(10**6)) == [EXPECTED[turn]]
        """
    )
    assert project.run(method).status == 0
