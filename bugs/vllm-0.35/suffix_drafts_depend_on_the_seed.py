"""Suffix decoding biases a seeded request that is sent twice: its draft came from the same draw."""

import os
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"

speculation = {"method": "suffix", "num_speculative_tokens": 1}
llm = LLM(
    MODEL, enforce_eager=True, dtype="float32", max_model_len=128, speculative_config=speculation
)
prompts = [{"prompt_token_ids": [200 + seed, 210 + seed, 220 + seed]} for seed in range(100)]
parameters = [
    SamplingParams(temperature=2, seed=seed, allowed_token_ids=[100, 101], max_tokens=3)
    for seed in range(100)
]
counts = []
for _ in range(2):
    results = llm.generate(prompts, parameters, use_tqdm=False)
    counts.append(sum(len(set(result.outputs[0].token_ids[:2])) == 1 for result in results))

print("Of 100 requests sent again, those whose first two tokens are equal")
print(f"expected: about {counts[0]}, as the first time")
print(f"got:      {counts[1]}")
sys.exit(int(abs(counts[1] - counts[0]) > 15))
