import os

import pytest

from testbed import tiny_model as tiny
from testbed.engine import ENGINE_ENV


def pytest_collection_modifyitems(items):
    """`test_the_lane_has_the_vllm_that_it_pins` fails where these would be skipped by mistake."""
    for item in items:
        if item.get_closest_marker("interpreted") and not os.environ.get("INTERPRETED_VLLM"):
            item.add_marker(pytest.mark.skip(reason="needs `interpreted-vllm run`"))
    # While one worker trains the tiny model, the others have tests that do not wait for it.
    trainer = next((item for item in items if "tiny_model" in item.fixturenames), None)
    items.sort(key=lambda item: (item is not trainer, "accelerator-matrix" not in item.nodeid))


@pytest.fixture(scope="session")
def tiny_model():
    return tiny.tiny_model()


@pytest.fixture(autouse=True)
def _engine_environment(monkeypatch):
    for name, value in ENGINE_ENV.items():
        monkeypatch.setenv(name, value)
