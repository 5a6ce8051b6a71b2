"""With top_k and few allowed tokens, top_p keeps tokens that are outside its nucleus."""

import math
import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams

command = ["interpreted-vllm", "tiny", "llama"]
TWIN = subprocess.check_output(command, text=True).strip()

llm = LLM(
    TWIN,
    enforce_eager=True,
    max_model_len=128,
    max_num_seqs=32,
    max_logprobs=-1,
    logprobs_mode="processed_logprobs",
)
prompts = [{"prompt_token_ids": [token]} for token in range(100, 116)]


def chances(**cut):
    parameters = SamplingParams(
        temperature=0.2, max_tokens=1, logprobs=-1, allowed_token_ids=[200, 300, 400], **cut
    )
    rows = [result.outputs[0].logprobs[0].values() for result in llm.generate(prompts, parameters)]
    return [
        sorted(
            (math.exp(entry.logprob) for entry in row if entry.logprob > -math.inf), reverse=True
        )
        for row in rows
    ]


print("How many tokens top_p=0.5 leaves, for each prompt")
expected = [1 if row[0] >= 0.5 else 2 for row in chances()]
got = [len(row) for row in chances(top_k=5, top_p=0.5)]

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
