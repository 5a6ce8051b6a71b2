import pytest

from testbed import tiny_model as tiny
from testbed.engine import ENGINE_ENV


@pytest.fixture(scope="session")
def tiny_model():
    return tiny.tiny_model()


@pytest.fixture(autouse=True)
def _engine_environment(monkeypatch):
    for name, value in ENGINE_ENV.items():
        monkeypatch.setenv(name, value)
