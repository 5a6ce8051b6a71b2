"""A request without a thinking budget gets the one of a request whose slot it moves into."""

import os
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
os.environ["VLLM_USE_V2_MODEL_RUNNER"] = "0"

from vllm import LLM, SamplingParams
from vllm.config import ReasoningConfig

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"

llm = LLM(
    MODEL,
    dtype="float32",
    enforce_eager=True,
    max_model_len=128,
    kv_cache_memory_bytes=2**28,
    gpu_memory_utilization=0.1,
    reasoning_config=ReasoningConfig(reasoning_start_str="<think>", reasoning_end_str="</think>"),
)
prompts = ["<think>", "One, two, three,"]
plain = SamplingParams(temperature=0, max_tokens=12, ignore_eos=True)
expected, got = (
    llm.generate(
        prompts, [SamplingParams(max_tokens=2, thinking_token_budget=budget), plain], use_tqdm=False
    )[1]
    .outputs[0]
    .text
    for budget in (None, 6)
)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
