"""Prompt logprobs that may read the prefix cache lack the cached positions."""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams

command = ["interpreted-vllm", "tiny", "llama"]
TWIN = subprocess.check_output(command, text=True).strip()

llm = LLM(TWIN, enforce_eager=True, max_model_len=128, block_size=16, enable_prefix_caching=True)
prompt = {"prompt_token_ids": list(range(100, 140))}
parameters = SamplingParams(max_tokens=1, prompt_logprobs=0, skip_reading_prefix_cache=False)
cold, cached = (llm.generate(prompt, parameters)[0] for _ in range(2))
expected, got = (f"{len(result.prompt_logprobs)} positions" for result in (cold, cached))

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
