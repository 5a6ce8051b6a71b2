"""With a draft model, an engine with a request for each token of its budget does not start."""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams

command = ["interpreted-vllm", "tiny", "llama", "--drafter", "draft_model"]
TWIN = subprocess.check_output(command, text=True).strip()

speculation = {"method": "draft_model", "model": f"{TWIN}/draft_model", "num_speculative_tokens": 3}
expected = got = "an answer"
try:
    llm = LLM(
        TWIN,
        enforce_eager=True,
        max_model_len=128,
        max_num_seqs=32,
        max_num_batched_tokens=32,
        speculative_config=speculation,
    )
    llm.generate("Hello", SamplingParams(max_tokens=4))
except Exception as error:
    got = repr(error)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
