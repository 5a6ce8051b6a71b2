"""128 stop tokens are allowed. With min_tokens the EOS is the 129th, and the runner raises."""

import contextlib
import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams

TWIN = subprocess.check_output(["interpreted-vllm", "tiny"], text=True).strip()

engine = LLM(TWIN, enforce_eager=True, max_model_len=128).llm_engine
expected = got = "an answer or a refusal"
with contextlib.suppress(Exception):
    stops = list(range(200, 328))
    engine.add_request("stops", "Hi", SamplingParams(min_tokens=1, stop_token_ids=stops))
try:
    while engine.has_unfinished_requests():
        engine.step()
except ValueError as error:
    got = f"the engine's step raised {error!r}"

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
