"""Steps that verify drafts give no logprobs for the tokens in logprob_token_ids."""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams

command = ["interpreted-vllm", "tiny", "llama"]
TWIN = subprocess.check_output(command, text=True).strip()

speculation = {"method": "ngram", "num_speculative_tokens": 3}
llm = LLM(TWIN, enforce_eager=True, max_model_len=128, speculative_config=speculation)
wanted = [200, 201]
parameters = SamplingParams(
    temperature=0, max_tokens=6, ignore_eos=True, logprobs=2, logprob_token_ids=wanted
)
[result] = llm.generate({"prompt_token_ids": [50, 60, 50, 60]}, parameters, use_tqdm=False)
expected = [wanted] * 6
got = [[token for token in wanted if token in row] for row in result.outputs[0].logprobs]

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
