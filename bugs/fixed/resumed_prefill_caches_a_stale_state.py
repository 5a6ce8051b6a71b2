"""A prefill that starts inside a recurrent block caches its first state as that block's last."""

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
tokens, parameters = list(range(100, 330)), SamplingParams(temperature=0, max_tokens=1, logprobs=0)


def logprob(prompt):
    return llm.generate({"prompt_token_ids": prompt}, parameters)[0].outputs[0].cumulative_logprob


expected = logprob([*tokens[:128], 50])
llm.reset_prefix_cache()
logprob(tokens[:130] + [60] * 100)  # makes 128 a place where prompts part, whose state is kept
logprob(tokens[:100])  # leaves a state at 96
logprob(tokens)  # starts there, and runs past 128
got = logprob([*tokens[:128], 50])

print("The logprob of the first token")
print(f"expected: {expected:.4f}")
print(f"got:      {got:.4f}")
sys.exit(int(not abs(got - expected) < 2e-3))
