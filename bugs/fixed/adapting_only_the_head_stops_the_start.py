"""An engine whose adapters may change only lm_head fails in its warm-up."""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams

command = ["interpreted-vllm", "tiny", "llama"]
TWIN = subprocess.check_output(command, text=True).strip()

expected = got = "an answer"
try:
    llm = LLM(
        TWIN,
        enforce_eager=True,
        max_model_len=128,
        max_num_seqs=4,
        enable_lora=True,
        lora_target_modules=["lm_head"],
    )
    llm.generate("Hello", SamplingParams(max_tokens=2))
except Exception as error:
    got = repr(error)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
