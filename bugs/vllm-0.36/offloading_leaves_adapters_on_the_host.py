"""With prefetched weights, a layer's buffers for adapters lie on the host, and a kernel reads them.

The emulator raises at that read, as a GPU does for memory that is not pinned.
"""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM

TWIN = subprocess.check_output(["interpreted-vllm", "tiny", "llama"], text=True).strip()

expected = got = "a start or a refusal"
try:
    LLM(TWIN, enforce_eager=True, max_model_len=128, enable_lora=True, offload_group_size=2)
except (ValueError, RuntimeError) as error:
    got = expected if "offload" in str(error) else str(error)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
