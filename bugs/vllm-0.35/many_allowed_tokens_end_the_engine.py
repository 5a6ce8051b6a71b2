"""A request with 1,025 allowed tokens is taken, and then raises inside the model runner."""

import contextlib
import os
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"

engine = LLM(MODEL, enforce_eager=True, dtype="float32", max_model_len=128).llm_engine
expected = got = "an answer or a refusal"
with contextlib.suppress(Exception):
    engine.add_request("many", "Hi", SamplingParams(allowed_token_ids=list(range(1025))))
try:
    while engine.has_unfinished_requests():
        engine.step()
except ValueError as error:
    got = f"the engine's step raised {error!r}"

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
