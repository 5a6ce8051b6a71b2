"""A request cannot stop at the bonus position when min_tokens is reached in the same block."""

import os
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
os.environ["VLLM_USE_V2_MODEL_RUNNER"] = "0"

from vllm import LLM, SamplingParams

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"

llm = LLM(
    MODEL,
    dtype="float32",
    enforce_eager=True,
    max_model_len=128,
    kv_cache_memory_bytes=2**28,
    gpu_memory_utilization=0.1,
    speculative_config={"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 2},
)
prompt = "one two three four five six " * 4 + "one"
[free] = llm.generate(prompt, SamplingParams(temperature=0, max_tokens=5), use_tqdm=False)
expected = list(free.outputs[0].token_ids)
parameters = SamplingParams(temperature=0, max_tokens=5, min_tokens=4, stop_token_ids=expected[-1:])
got = list(llm.generate(prompt, parameters, use_tqdm=False)[0].outputs[0].token_ids)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
