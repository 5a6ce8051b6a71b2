"""`loads`, and what `assert_loaded` says when it fails."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from entrypoint_fakes import FakeEntryPoints


def diagnosis(fake, *, in_child=True):
    with pytest.raises(AssertionError) as failure:
        fake.assert_loaded(in_child=in_child)
    return re.sub(r"(child|parent) \d+ \(.*\)", r"\1 PID", str(failure.value))


@pytest.fixture
def fake(fake_entry_points):
    return fake_entry_points.add("demo", "mine", "json:loads")


def test_loads_lists_the_processes_in_order(fake, here, running_worker):
    running_worker("load('demo', 'mine')")
    here("load('demo', 'mine')")

    child, parent = fake.loads
    assert (child.pid, child.in_child) == (running_worker.pid, True)
    assert child.process.startswith("SpawnProcess")
    assert (parent.pid, parent.in_child) == (os.getpid(), False)


def test_concurrent_children_lose_no_receipt(fake, python):
    snippet = "entry = entry_points(group='demo')['mine']; [entry.load() for _ in range(200)]"

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(python, [snippet] * 3))

    assert len(fake.loads) == 600


def test_an_earlier_fake_of_the_same_name_lends_no_receipt(running_worker):
    with FakeEntryPoints() as fakes:
        first = fakes.add("demo", "mine", "json:loads")
        running_worker("load('demo', 'mine')")
    with FakeEntryPoints() as fakes:
        second = fakes.add("demo", "mine", "json:loads")

    assert (len(first.loads), len(second.loads)) == (1, 0)


def test_nothing_has_looked(fake):
    text = diagnosis(fake, in_child=False)

    assert text.startswith("The fake entry point demo:mine = json:loads was never listed.\n")
    assert "add_reset()" in text


def test_a_child_without_pythonpath(fake, python):
    python("names('demo')", "-E")

    text = diagnosis(fake)

    assert "was never listed in a child process." in text
    assert "PYTHONPATH was dropped" in text
    assert "fakes.environ" in text


def test_pythonpath_replaced_in_this_process(fake, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")

    assert "Likely cause: PYTHONPATH was replaced after the fake was added." in diagnosis(fake)


def test_children_that_did_not_ask_for_the_group(fake, python):
    python("pass")
    python("names('demos')")

    assert diagnosis(fake).splitlines()[1:] == [
        "  child PID read entry points, but did not select this one",
        "  child PID started, but read no entry points",
        "Likely cause: nothing asked for the group 'demo'. Check its spelling, and that the"
        " consumer uses plugins in this configuration."
        " If it caches what it finds, use add_reset().",
    ]


def test_listed_but_not_loaded(fake, python):
    python("names('demo')", env={**os.environ, "VLLM_PLUGINS": "irrelevant"})

    assert diagnosis(fake).splitlines() == [
        "The fake entry point demo:mine = json:loads was listed but not loaded.",
        "  child PID listed it",
        "Likely cause: the consumer passed it over."
        " Check its allow-list and the name that it expects.",
    ]


@pytest.mark.parametrize(
    ("group", "allowed", "blamed"),
    [
        ("vllm.general_plugins", "", True),
        ("vllm.general_plugins", "other,mine2", True),
        ("vllm.general_plugins", "other,mine", False),
        ("vllm.logits_processors", "other", False),
    ],
)
def test_vllm_plugins_is_blamed_where_it_applies(fake_entry_points, python, group, allowed, blamed):
    fake = fake_entry_points.add(group, "mine", "json:loads")

    python(f"names({group!r})", env={**os.environ, "VLLM_PLUGINS": allowed})

    assert (f"VLLM_PLUGINS={allowed!r}" in diagnosis(fake)) is blamed


def test_a_swallowed_import_error(fake_entry_points, running_worker):
    fake_entry_points.add_module("needs_kernels", "import missing_kernels")
    fake = fake_entry_points.add("demo", "mine", "needs_kernels:plugin")

    running_worker("try: load('demo', 'mine')\nexcept ImportError: pass")

    text = diagnosis(fake)
    assert "failed on import.\n  child PID failed to import it\n    Traceback" in text
    assert 'needs_kernels.py", line 1' in text
    assert text.endswith("ModuleNotFoundError: No module named 'missing_kernels'")
    assert fake.loads == []


def test_loaded_in_the_parent_only(fake, here):
    here("load('demo', 'mine')")

    fake.assert_loaded()
    assert "was loaded in the parent only.\n  parent PID loaded it\n" in diagnosis(fake)


def test_hidden_by_mistake(fake, fake_entry_points):
    fake_entry_points.hide("demo")

    assert "Call hide() first" in diagnosis(fake)
