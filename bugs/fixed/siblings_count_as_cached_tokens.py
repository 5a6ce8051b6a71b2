"""With n above 1, a prompt that was never seen is reported as cached."""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams

command = ["interpreted-vllm", "tiny", "llama"]
TWIN = subprocess.check_output(command, text=True).strip()

llm = LLM(TWIN, enforce_eager=True, max_model_len=128, block_size=16, enable_prefix_caching=True)
parameters = SamplingParams(n=2, max_tokens=4, ignore_eos=True, seed=0)
[result] = llm.generate({"prompt_token_ids": list(range(100, 140))}, parameters)
expected, got = "0 cached tokens", f"{result.num_cached_tokens} cached tokens"

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
