"""The control: a monkeypatch is copied into a forked child, and is lost in a spawned one."""

import importlib.metadata
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import pytest

from testbed.forcing import FORCE_TOKEN, FORCED, GROUP, TOKEN, engine, generate

pytestmark = [pytest.mark.engine, pytest.mark.device_memory(gib=2)]


@pytest.fixture(autouse=True)
def _monkeypatched_entry_point(monkeypatch):
    real = importlib.metadata.entry_points
    fake = importlib.metadata.EntryPoints(
        [importlib.metadata.EntryPoint("force", FORCE_TOKEN, GROUP)]
    )
    monkeypatch.setattr(
        importlib.metadata,
        "entry_points",
        lambda **query: fake if query.get("group") == GROUP else real(**query),
    )


def generate_in_this_process(model, lease):
    with engine(model, lease, spawned=False) as llm:
        return generate(llm, {"force_token": TOKEN})


def test_works_in_a_forked_child(tiny_model, device_lease):
    # vLLM never forks on some platforms, so the test does, before anything has touched a device.
    lease = SimpleNamespace(vllm_kwargs=dict(device_lease.vllm_kwargs))
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        tokens = child.submit(generate_in_this_process, tiny_model.target, lease).result()

    assert tokens == [FORCED]


def test_is_lost_in_a_spawned_worker(tiny_model, device_lease):
    with engine(tiny_model.target, device_lease, spawned=True) as llm:
        asked, not_asked = generate(llm, {"force_token": TOKEN}, None)
        # The patch is in force here, where requests are validated. So the loss is silent.
        with pytest.raises(Exception, match="force_token must be a token id"):
            generate(llm, {"force_token": "seven"})

    assert asked == not_asked != FORCED
