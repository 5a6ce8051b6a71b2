"""XPress accepts more draft tokens than its checkpoint has, and then reads past a weight.

A real GPU would read its neighbour in silence, or fault. The emulator raises.
"""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM

command = ["interpreted-vllm", "tiny", "qwen3", "--drafter", "xpress"]
TWIN = subprocess.check_output(command, text=True).strip()

# The checkpoint's block has room for 3.
speculation = {"model": f"{TWIN}/xpress", "num_speculative_tokens": 5}
expected = got = "a start or a refusal"
try:
    LLM(TWIN, enforce_eager=True, max_model_len=128, max_num_seqs=4, speculative_config=speculation)
except ValueError:
    pass
except RuntimeError as error:
    got = str(error)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
