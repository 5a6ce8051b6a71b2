"""The tests in docs/from-vllm-helpers.md, which pytest collects from here."""

import tempfile
from pathlib import Path

import pytest
from sybil import Sybil
from sybil.parsers.markdown import PythonCodeBlockParser

from accelerator_matrix._devices import detect_accelerator
from testbed.engine import IN_PROCESS_ENV
from testbed.forcing import FORCE_TOKEN

pytestmark = pytest.mark.engine

GUIDE = Path(__file__).parents[1] / "docs" / "from-vllm-helpers.md"
MY_PROCESSOR = FORCE_TOKEN


@pytest.fixture(autouse=True)
def _the_readers_setup(tiny_model, monkeypatch, tmp_path):
    monkeypatch.setitem(globals(), "MODEL", tiny_model.target)
    # vLLM's sockets stay where they were, as their paths may have only 107 characters.
    monkeypatch.setenv("VLLM_RPC_BASE_PATH", tempfile.gettempdir())
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    # On a device, only the end of its process frees an engine's memory for the next.
    if detect_accelerator() == "cpu":
        for name, value in IN_PROCESS_ENV.items():
            monkeypatch.setenv(name, value)


for example in Sybil([PythonCodeBlockParser()]).parse(GUIDE).examples():
    exec(compile("\n" * example.line + example.parsed, GUIDE, "exec"))

pytest.mark.slow(globals()["test_ngram_is_lossless"])
