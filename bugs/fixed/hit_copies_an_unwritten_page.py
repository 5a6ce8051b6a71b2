"""A hybrid's hit inside a block copies an attention page that the same step has yet to write."""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams

command = ["interpreted-vllm", "tiny", "granitemoehybrid"]
TWIN = subprocess.check_output(command, text=True).strip()

llm = LLM(
    TWIN,
    enforce_eager=True,
    dtype="float32",
    max_model_len=512,
    max_num_seqs=4,
    enable_prefix_caching=True,
    block_size=64,
    prefix_match_unit=16,
)
tokens = list(range(100, 300))
scored, late = {"prompt_token_ids": tokens}, {"prompt_token_ids": [*tokens[:70], 50, 60]}
parameters = SamplingParams(temperature=0, max_tokens=1, logprobs=0)
[alone] = llm.generate(late, parameters)
llm.reset_prefix_cache()
llm.generate({"prompt_token_ids": tokens[:20]}, parameters)  # leaves a recurrent state at 16
# A request for prompt logprobs reads no cache, and so writes its first page anew.
_, beside = llm.generate(
    [scored, late], [SamplingParams(max_tokens=1, prompt_logprobs=0), parameters]
)
expected, got = (result.outputs[0].cumulative_logprob for result in (alone, beside))

print("The logprob of the first token")
print(f"expected: {expected:.4f}")
print(f"got:      {got:.4f}")
sys.exit(int(not abs(got - expected) < 2e-3))
