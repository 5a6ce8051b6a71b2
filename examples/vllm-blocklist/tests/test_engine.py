import os

import pytest

from determinism_kwargs import determinism_kwargs
from spec_decode_checks import assert_logprobs_match
from vllm_blocklist import GROUP

MODEL = os.environ.get("BLOCKLIST_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
PROMPT = "The for statement is used to"


@pytest.mark.device_memory(gib=4)
def test_only_the_request_that_asks_is_changed(fake_entry_points, device_lease, monkeypatch):
    monkeypatch.setenv("VLLM_NO_USAGE_STATS", "1")
    monkeypatch.setenv("VLLM_HOST_IP", "127.0.0.1")
    monkeypatch.setenv("TRITON_F32_DEFAULT", "ieee")  # Or a GPU's attention rounds to TF32.
    from vllm import LLM, SamplingParams

    llm = LLM(
        MODEL,
        dtype="float32",
        enforce_eager=True,
        max_model_len=128,
        **determinism_kwargs(),
        **device_lease.vllm_kwargs,
    )
    plain = SamplingParams(temperature=0, max_tokens=8, logprobs=3)
    [alone] = llm.generate(PROMPT, plain)

    # The engine is already running, and still finds a list that is added now.
    unwanted = list(alone.outputs[0].token_ids)
    fake_entry_points.add_module("first_answer", f"def tokens(): return {unwanted}")
    fake_entry_points.add(GROUP, "first-answer", "first_answer:tokens")
    asking = SamplingParams(temperature=0, max_tokens=8, extra_args={"blocklist": "first-answer"})
    blocked, neighbour = llm.generate([PROMPT, PROMPT], [asking, plain])

    assert blocked.outputs[0].token_ids
    assert not set(blocked.outputs[0].token_ids) & set(unwanted)
    assert_logprobs_match([alone], [neighbour])
