"""The verifier samples with uninitialised temperatures, top-k and top-p."""

import os
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
os.environ["VLLM_USE_V2_MODEL_RUNNER"] = "0"

import torch
from vllm import LLM
from vllm.v1.sample.rejection_sampler import expand_batch_to_tokens

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"

# Starting an engine puts the CPU's kernels in place.
llm = LLM(
    MODEL,
    dtype="float32",
    enforce_eager=True,
    max_model_len=128,
    kv_cache_memory_bytes=2**28,
    gpu_memory_utilization=0.1,
    speculative_config={"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 2},
)
temperatures, ends_of_drafts = torch.tensor([0.5, 0.25]), torch.tensor([2, 3], dtype=torch.int32)
expected = [0.5, 0.5, 0.25]
got = expand_batch_to_tokens(temperatures, ends_of_drafts, 3).tolist()

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
