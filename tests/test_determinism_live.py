"""The engine examples of determinism-kwargs' README, and the comparison of live engines."""

from functools import partial
from pathlib import Path

import pytest
from sybil import Sybil
from sybil.parsers.markdown import PythonCodeBlockParser

from determinism_kwargs import numeric_differences, profile
from determinism_kwargs._platforms import unemulated_platform
from testbed.engine import IN_PROCESS_ENV, tiny_engine_kwargs

README = Path(__file__).parents[1] / "packages" / "determinism-kwargs" / "README.md"


@pytest.mark.engine
@pytest.mark.device_memory(gib=2)
def test_live_engines_show_their_resolved_differences(tiny_model, device_lease, monkeypatch):
    for name, value in IN_PROCESS_ENV.items():
        monkeypatch.setenv(name, value)
    import vllm

    small = partial(vllm.LLM, **tiny_engine_kwargs(**device_lease.vllm_kwargs))
    monkeypatch.setattr(vllm, "LLM", small)
    document = Sybil([PythonCodeBlockParser()]).parse(README)
    document.namespace["model"] = tiny_model.target
    for example in document.examples():
        example.evaluate()
    default, tight = document.namespace["llm"], document.namespace["other"]

    def differences(left, right):
        return {d.name: (d.left, d.right) for d in numeric_differences(left, right)}

    budget = default.llm_engine.vllm_config.scheduler_config.max_num_batched_tokens
    assert differences(default, tight)["max_num_batched_tokens"] == (budget, 64)
    assert differences(default, default.llm_engine.vllm_config) == {}

    with profile(unemulated_platform(None), "strict").apply_env() as strict:
        pinned = small(tiny_model.target, **strict.kwargs)
    found = differences(tight, pinned)
    assert found["enable_prefix_caching"] == (True, False)
    assert found["max_num_batched_tokens"] == (64, 8192)
    assert found["max_num_seqs"][1] == 1
    # Nothing else may show up, such as a field that is unique to each boot.
    assert {name.partition(".")[0] for name in found} <= {
        *strict.kwargs,
        "max_num_scheduled_tokens",
        "block_size",  # the attention backend chooses it
    }
