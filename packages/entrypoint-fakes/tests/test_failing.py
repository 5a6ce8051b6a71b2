"""`add_failing` raises an equal error, here and in a child."""

import dataclasses
import enum
import json
import subprocess
import threading
from importlib.metadata import entry_points

import pytest


class Device(enum.Enum):
    GPU = 1


class KeywordOnly(ValueError, OSError):
    def __init__(self, *, device):
        super().__init__(f"no {device}")
        self.device = device


class Formats(Exception):
    def __init__(self, name):
        super().__init__(f"it's\n'''{name}")


class Slotted(Exception):
    __slots__ = ("code", "unset")


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


class Coded(ExceptionGroup):
    def __new__(cls, errors, *, code):
        return super().__new__(cls, f"code {code}", errors)

    def __init__(self, errors, *, code):
        self.code = code


def changed(error, **fields):
    for name, value in fields.items():
        setattr(error, name, value)
    return error


def describe(error):
    """Every public attribute, and the same of the errors that it holds."""
    if isinstance(error, list | tuple):
        return [describe(each) for each in error]
    if not isinstance(error, BaseException):
        return repr(error)
    names = [name for name in dir(error) if not name.startswith("_")]
    names += ["__notes__", "__cause__", "__context__", "__suppress_context__"]
    values = {name: getattr(error, name, "absent") for name in names}
    fields = {name: describe(value) for name, value in values.items() if not callable(value)}
    return [type(error).__qualname__, str(error), fields]


def load():
    return entry_points(group="demo")["mine"].load()


ERRORS = [
    ModuleNotFoundError("no torch", name="torch", path="/site/torch"),
    OSError("no driver"),
    OSError(2, "gone", "lib.so", None, "other.so"),
    changed(OSError("late"), errno=2),
    AttributeError("no such op", name="op", obj=json),
    NameError("undefined", name="x"),
    changed(SyntaxError("bad"), lineno=3, filename="plugin.py"),
    UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid"),
    SystemExit(3),
    json.JSONDecodeError("cut short", "{", 1),
    subprocess.CalledProcessError(returncode=1, cmd=["nvcc"], stderr=b"fatal"),
    KeywordOnly(device=Device.GPU),
    Formats("broken"),
    changed(Slotted(), code=7),
    Frozen(code=7),
    Coded([ImportError("a", name="a"), KeywordOnly(device=0)], code=2),
    changed(RuntimeError("noted"), __notes__=["Install the driver."]),
    changed(RuntimeError("caused"), __cause__=changed(Formats("x"), __cause__=NameError(name="y"))),
    changed(RuntimeError("during"), __context__=KeyError("k")),
    changed(RuntimeError("from None"), __context__=KeyError("k"), __cause__=None),
]


@pytest.mark.parametrize("error", ERRORS, ids=lambda error: type(error).__name__)
def test_the_error_keeps_its_fields(fake_entry_points, running_worker, error):
    fake_entry_points.add_failing("demo", "mine", error)
    fake_entry_points.add("demo", "describe", describe)

    with pytest.raises(type(error)) as caught:
        load()
    in_child = running_worker("""
        try:
            load("demo", "mine")
        except BaseException as error:
            result = load("demo", "describe")(error)
    """)

    assert describe(caught.value) == in_child == describe(error)


def test_a_child_finds_the_class_of_a_field(fake_entry_points, python):
    fake_entry_points.add_failing("demo", "mine", changed(ImportError(), device=Device.GPU))

    name = python("""
        try:
            load("demo", "mine")
        except ImportError as error:
            result = error.device.name
    """)

    assert name == "GPU"


def test_the_default_is_an_import_error(fake_entry_points):
    fake_entry_points.add_failing("demo", "mine")

    with pytest.raises(ImportError, match="demo:mine fails on purpose"):
        load()


def test_errors_that_refer_to_each_other(fake_entry_points):
    member = KeyError("k")
    member.group = ExceptionGroup("all", [member])
    fake_entry_points.add_failing("demo", "mine", member.group)

    with pytest.raises(ExceptionGroup) as caught:
        load()

    assert caught.value.exceptions[0].group is caught.value


def test_a_field_that_cannot_be_sent_is_left_out_aloud(fake_entry_points):
    error = changed(OSError("busy"), lock=threading.Lock(), device=1)
    with pytest.warns(UserWarning, match=r"without OSError\.lock, which") as warned:
        fake_entry_points.add_failing("demo", "mine", error)

    with pytest.raises(OSError, match="busy") as caught:
        load()

    assert vars(caught.value) == {"device": 1}
    assert warned[0].filename == __file__
