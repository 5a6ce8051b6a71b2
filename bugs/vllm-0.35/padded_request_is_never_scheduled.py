"""A cached prompt waits for ever when one token and its padding exceed the token budget."""

import os
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"

engine = LLM(
    MODEL,
    enforce_eager=True,
    dtype="float32",
    max_model_len=128,
    block_size=16,
    enable_prefix_caching=True,
    max_num_scheduled_tokens=4,
    speculative_config={"method": "ngram", "num_speculative_tokens": 4},
).llm_engine
expected, got = ["ends", "ends"], []
for name in ("cold", "cached"):
    prompt = {"prompt_token_ids": list(range(100, 117))}
    engine.add_request(name, prompt, SamplingParams(max_tokens=1))
    for _ in range(1000):
        if engine.has_unfinished_requests():
            engine.step()
    got.append("waits after 1,000 steps" if engine.has_unfinished_requests() else "ends")

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
