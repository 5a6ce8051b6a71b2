"""Under a grammar, probabilistic drafts make the drafter's favourite token too likely."""

import math
import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams
from vllm.sampling_params import StructuredOutputsParams

command = ["interpreted-vllm", "tiny", "llama", "--drafter", "dflash"]
TWIN = subprocess.check_output(command, text=True).strip()

DRAWS, CHOICES = 512, "N6R"
speculation = {
    "method": "dflash",
    "model": f"{TWIN}/dflash",
    "num_speculative_tokens": 2,
    "draft_sample_method": "probabilistic",
}
llm = LLM(
    TWIN,
    enforce_eager=True,
    max_model_len=128,
    max_num_seqs=64,
    max_logprobs=-1,
    speculative_config=speculation,
)
[row] = llm.generate("HelloM", SamplingParams(max_tokens=1, logprobs=-1))[0].outputs[0].logprobs
chances = [
    math.exp(row[token].logprob)
    for token in llm.get_tokenizer().convert_tokens_to_ids(list(CHOICES))
]
grammar = StructuredOutputsParams(regex=f"M[{CHOICES}]")
parameters = [
    SamplingParams(max_tokens=2, seed=seed, structured_outputs=grammar) for seed in range(DRAWS)
]
texts = [
    result.outputs[0].text for result in llm.generate(["Hello"] * DRAWS, parameters, use_tqdm=False)
]
expected, got = chances[0] / sum(chances), texts.count("MN") / DRAWS

print("The share of answers that are MN")
print(f"expected: {expected:.2f}")
print(f"got:      {got:.2f}")
sys.exit(int(abs(got - expected) > 4 * math.sqrt(expected * (1 - expected) / DRAWS)))
