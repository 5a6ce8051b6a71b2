"""Without chunked prefill, a prompt that fits the context but not one step is never scheduled."""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams

command = ["interpreted-vllm", "tiny", "llama"]
TWIN = subprocess.check_output(command, text=True).strip()

expected = got = "an answer or a refusal"
try:
    engine = LLM(
        TWIN,
        enforce_eager=True,
        max_model_len=128,
        enable_chunked_prefill=False,
        max_num_batched_tokens=128,
        max_num_scheduled_tokens=64,
        max_num_seqs=4,
    ).llm_engine
except ValueError as error:
    if "Chunked prefill is disabled" not in str(error):
        raise
else:
    engine.add_request(
        "long", {"prompt_token_ids": list(range(100, 200))}, SamplingParams(max_tokens=1)
    )
    for _ in range(1000):
        if engine.has_unfinished_requests():
            engine.step()
    if engine.has_unfinished_requests():
        got = "it waits after 1,000 steps"

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
