"""A Mamba hybrid whose draft length depends on the batch size does not start with graphs."""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM

TWIN = subprocess.check_output(["interpreted-vllm", "tiny", "granitemoehybrid"], text=True).strip()

speculation = {
    "method": "ngram",
    "num_speculative_tokens": 3,
    "num_speculative_tokens_per_batch_size": [[1, 1, 3], [2, 4, 1]],
}
expected = got = "a start or a refusal"
try:
    LLM(TWIN, max_model_len=128, max_num_seqs=4, speculative_config=speculation)
except AssertionError as error:
    got = f"capturing the graphs raised {error!r}"
except ValueError:
    pass

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
