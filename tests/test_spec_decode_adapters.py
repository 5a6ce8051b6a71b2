"""The conformance suite on the adapters that start a real engine. Servers' tests run it too."""

import json
import re
from pathlib import Path

import pytest

from spec_decode_checks import check
from spec_decode_checks._command.main import main
from testbed.engine import NGRAM, tiny_engine_kwargs
from testbed.faults import planted
from testbed.faults.entries import REPAIRS

pytestmark = [pytest.mark.engine, pytest.mark.device_memory(gib=3)]

GUIDE = (Path(__file__).parents[1] / "docs" / "adapters.md").read_text("utf-8")


@pytest.fixture
def not_passed(tiny_model, capsys, tmp_path):
    def rules(config, *options):
        given = ("--speculative-config", json.dumps(config), "--log", str(tmp_path / "engine.log"))
        status = main(["conformance", tiny_model.target, *given, *options])
        output = capsys.readouterr()
        assert status == 0, output
        return {line.split()[0] for line in output.out.splitlines() if line.split()[1] != "passed"}

    return rules


def test_vllm(not_passed, device_lease):
    kwargs = tiny_engine_kwargs(**device_lease.vllm_kwargs)
    with planted(*REPAIRS):
        assert not_passed(NGRAM, "--engine-kwargs", json.dumps(kwargs)) == set()


def test_transformers(not_passed):
    assert not_passed({"prompt_lookup_num_tokens": 3}, "--engine", "transformers") == {"streams"}


def test_the_adapter_in_the_guide(not_passed, tiny_model, tmp_path, monkeypatch):
    [source] = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
    assert len(source.splitlines()) < 60
    (tmp_path / "my_engine.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    name = "my_engine:MyEngine"
    refused = {"stop-strings", "stop-tokens", "parameters", "sampling", "logprobs", "streams"}
    assert not_passed({"length": 3}, "--engine", name) == refused
    options = {"only": ["greedy"], "quick": True, "log": tmp_path / "engine.log"}
    check(tiny_model.target, {"length": 3}, engine=name, **options).assert_lossless()
