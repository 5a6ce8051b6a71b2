"""A seeded request crashes the engine when its prompt is prefilled in chunks."""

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
    max_num_batched_tokens=16,
    max_num_seqs=4,
)
expected = got = "an answer"
try:
    llm.generate(
        {"prompt_token_ids": list(range(100, 140))}, SamplingParams(seed=1), use_tqdm=False
    )
except RuntimeError as error:
    got = repr(error)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
