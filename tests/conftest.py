import pytest

from testbed import tiny_model as tiny
from testbed.engine import ENGINE_ENV


@pytest.fixture(scope="session")
def tiny_model():
    with pytest.MonkeyPatch.context() as patch:
        # Training shares the cores with other workers, where spinning threads take minutes.
        patch.setenv("OMP_WAIT_POLICY", "PASSIVE")
        return tiny.tiny_model()


@pytest.fixture(autouse=True)
def _engine_environment(monkeypatch):
    for name, value in ENGINE_ENV.items():
        monkeypatch.setenv(name, value)
