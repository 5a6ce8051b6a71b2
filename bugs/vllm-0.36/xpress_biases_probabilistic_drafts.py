"""With probabilistic drafts, XPress's greedy draft is accepted as if it had been a random one."""

import math
import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams

command = ["interpreted-vllm", "tiny", "qwen3", "--drafter", "xpress"]
TWIN = subprocess.check_output(command, text=True).strip()

speculation = {
    "model": f"{TWIN}/xpress",
    "num_speculative_tokens": 3,
    "draft_sample_method": "probabilistic",
}
llm = LLM(
    TWIN, enforce_eager=True, max_model_len=128, max_num_seqs=16, speculative_config=speculation
)
parameters = [SamplingParams(max_tokens=32, logprobs=1, ignore_eos=True, seed=n) for n in range(16)]
results = llm.generate([{"prompt_token_ids": [50, 60, 70]}] * 16, parameters)
chances, hits = [], 0
for answer in (result.outputs[0] for result in results):
    for token, entries in zip(answer.token_ids, answer.logprobs, strict=True):
        chances.append(math.exp(max(entry.logprob for entry in entries.values())))
        hits += entries[token].rank == 1
margin = 5 * math.sqrt(sum(chance * (1 - chance) for chance in chances))

print(f"expected: the likeliest token {sum(chances):.0f} ± {margin:.0f} times in {len(chances)}")
print("got:     ", hits)
sys.exit(int(abs(hits - sum(chances)) > margin))
