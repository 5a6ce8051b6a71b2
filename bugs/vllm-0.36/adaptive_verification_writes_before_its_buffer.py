"""On ROCm, adaptive verification's profile run has the drafter write before its input buffer.

A real GPU would overwrite its neighbour in silence. The emulator raises.
"""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM

command = ["interpreted-vllm", "tiny", "qwen3", "--drafter", "eagle3"]
TWIN = subprocess.check_output(command, text=True).strip()

speculation = {
    "method": "eagle3",
    "model": f"{TWIN}/eagle3",
    "num_speculative_tokens": 3,
    "enable_adaptive_verification": True,
}
expected = got = "a start"
try:
    LLM(TWIN, max_model_len=128, max_num_seqs=4, speculative_config=speculation)
except RuntimeError as error:
    got = str(error)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
