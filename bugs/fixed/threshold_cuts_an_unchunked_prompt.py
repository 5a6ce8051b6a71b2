"""long_prefill_token_threshold cuts prompts though chunked prefill is off, and pooling fails."""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM
from vllm.config import PoolerConfig

command = ["interpreted-vllm", "tiny", "llama"]
TWIN = subprocess.check_output(command, text=True).strip()

llm = LLM(
    TWIN,
    runner="pooling",
    convert="embed",
    pooler_config=PoolerConfig(seq_pooling_type="MEAN"),
    enforce_eager=True,
    max_model_len=128,
    enable_chunked_prefill=False,
    enable_prefix_caching=False,
    long_prefill_token_threshold=8,
)
prompts = [{"prompt_token_ids": list(range(start, start + 20))} for start in (100, 200)]
[alone] = llm.embed(prompts[0])
expected = "the embedding that it has alone"
try:
    beside, _ = llm.embed(prompts)
    error = max(
        abs(a - b) for a, b in zip(alone.outputs.embedding, beside.outputs.embedding, strict=True)
    )
    got = expected if error < 0.02 else f"one that is {error:.3f} off"
except Exception as error:
    got = repr(error)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
