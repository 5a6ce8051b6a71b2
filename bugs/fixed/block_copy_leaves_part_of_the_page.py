"""A hybrid's hit inside a block copies only as much of the attention page as a state fills."""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams

command = ["interpreted-vllm", "tiny", "qwen3_next"]
TWIN = subprocess.check_output(command, text=True).strip()

speculation = {"method": "mtp", "num_speculative_tokens": 1}
llm = LLM(
    TWIN,
    enforce_eager=True,
    dtype="float16",
    max_model_len=512,
    max_num_seqs=4,
    enable_prefix_caching=True,
    block_size=256,
    prefix_match_unit=16,
    speculative_config=speculation,
)
tokens, parameters = list(range(100, 330)), SamplingParams(temperature=0, max_tokens=1, logprobs=0)
prompt = {"prompt_token_ids": [*tokens, 50, 60]}
[cold] = llm.generate(prompt, parameters)
llm.reset_prefix_cache()
llm.generate({"prompt_token_ids": tokens}, parameters)
[cached] = llm.generate(prompt, parameters)
expected, got = (result.outputs[0].cumulative_logprob for result in (cold, cached))

print(f"expected: {expected:.4f}")
print(f"got:      {got:.4f} after a hit of {cached.num_cached_tokens} tokens")
sys.exit(int(not abs(got - expected) < 0.01))
