import os

import pytest

from testbed import tiny_model as tiny
from testbed.engine import ENGINE_ENV, has_v1_runner


def pytest_collection_modifyitems(items):
    """`test_the_lane_has_the_vllm_that_it_pins` fails where these would be skipped by mistake."""
    absent = {
        "interpreted": not os.environ.get("INTERPRETED_VLLM") and "needs `interpreted-vllm run`",
        "v2_runner": has_v1_runner() and "needs vLLM's V2 model runner, of 0.35.0 or later",
    }
    for item in items:
        for marker, reason in absent.items():
            if reason and item.get_closest_marker(marker):
                item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(scope="session")
def tiny_model():
    return tiny.tiny_model()


@pytest.fixture(autouse=True)
def _engine_environment(monkeypatch):
    for name, value in ENGINE_ENV.items():
        monkeypatch.setenv(name, value)
