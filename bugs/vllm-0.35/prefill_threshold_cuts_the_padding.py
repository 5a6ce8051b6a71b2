"""The engine dies when long_prefill_token_threshold is no larger than the draft."""

import os
import sys
import traceback

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"

engine = LLM(
    MODEL,
    enforce_eager=True,
    dtype="float32",
    max_model_len=128,
    long_prefill_token_threshold=4,
    speculative_config={"method": "ngram", "num_speculative_tokens": 4},
).llm_engine
engine.add_request("long", "The tide", SamplingParams(max_tokens=20, ignore_eos=True))
for _ in range(4):
    engine.step()
engine.add_request("late", {"prompt_token_ids": [100]}, SamplingParams(max_tokens=2))
expected = got = "both requests end"
try:
    while engine.has_unfinished_requests():
        engine.step()
except AssertionError as error:
    got = f"AssertionError at `{traceback.extract_tb(error.__traceback__)[-1].line}`"

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
