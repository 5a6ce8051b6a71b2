"""accelerator-matrix on real vLLM: the documented lease example, in a fork lane."""

import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
from sybil import Sybil
from sybil.parsers.markdown import CodeBlockParser

from accelerator_matrix._devices import absence, detect_accelerator
from testbed.engine import IN_PROCESS_ENV

README = Path(__file__).parents[1] / "packages" / "accelerator-matrix" / "README.md"

CHECK_THE_CACHE = """
import pytest

@pytest.fixture(autouse=True)
def cache_is_sized_by_the_lease(device_lease, monkeypatch):
    from vllm import LLM

    sizes, generate = [], LLM.generate

    def note_size(llm, *args):
        sizes.append(llm.llm_engine.vllm_config.cache_config.kv_cache_memory_bytes)
        return generate(llm, *args)

    monkeypatch.setattr(LLM, "generate", note_size)
    yield
    assert sizes == [device_lease.vllm_kwargs["kv_cache_memory_bytes"]]
"""


@pytest.mark.engine
def test_an_engine_stays_within_its_lease(pytester, monkeypatch, tiny_model, lane):
    hardware = detect_accelerator() if absence(lane.accelerator) else lane.accelerator
    examples = Sybil([CodeBlockParser("python", lambda example: None)]).parse(README).examples()
    [example] = [str(example.parsed) for example in examples if "from vllm" in example.parsed]
    pytester.makepyfile(test_readme=f"MODEL = {tiny_model.target!r}\n{example}")
    pytester.makeconftest(CHECK_THE_CACHE)
    # A setting that would take eight times the cache, if the lease let it through.
    for name, value in {**IN_PROCESS_ENV, "VLLM_CPU_KVCACHE_SPACE": "4"}.items():
        monkeypatch.setenv(name, value)

    result = pytester.runpytest_subprocess(
        f"--accelerator={hardware}", "--start-method=fork", "--junitxml=junit.xml"
    )

    result.assert_outcomes(passed=1)
    found = ET.parse(pytester.path / "junit.xml").findall(".//testcase//property")
    sizes = {element.get("name"): element.get("value") for element in found}
    assert "leaked_processes" not in sizes
    assert 2**28 < int(sizes["device_memory_peak_bytes"]) < 4 * 2**30
    has_changed = "test_generate: vLLM's start method became spawn" in result.stdout.str()
    assert has_changed == (hardware == "cpu")
