import pytest


@pytest.fixture(autouse=True)
def _no_emulated_gpu(monkeypatch):
    """An emulated lane must not change what these tests see."""
    monkeypatch.delenv("INTERPRETED_VLLM", raising=False)
