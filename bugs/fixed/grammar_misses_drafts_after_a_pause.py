"""A request that sat out a step has its drafts verified without its grammar's masks."""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams
from vllm.sampling_params import StructuredOutputsParams

command = ["interpreted-vllm", "tiny", "llama"]
TWIN = subprocess.check_output(command, text=True).strip()

speculation = {
    "method": "ngram",
    "num_speculative_tokens": 7,
    "prompt_lookup_min": 1,
    "prompt_lookup_max": 1,
}
llm = LLM(
    TWIN,
    enforce_eager=True,
    max_model_len=64,
    async_scheduling=True,
    speculative_config=speculation,
)
tokenizer = llm.get_tokenizer()
# Near the context's end, the scheduler waits for the step in flight before it makes another.
parameters = SamplingParams(
    temperature=0, max_tokens=30, structured_outputs=StructuredOutputsParams(regex="(ABCD)+E{40}")
)
got = []
for length in range(44, 60):
    prompt = (tokenizer.encode("ABXCDY") * 10)[-length:]
    [answer] = llm.generate({"prompt_token_ids": prompt}, parameters, use_tqdm=False)[0].outputs
    if answer.finish_reason != "length":
        got.append((answer.text, answer.finish_reason))
expected = []
print("The answers that break their grammar")

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
