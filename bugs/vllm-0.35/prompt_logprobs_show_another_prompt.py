"""A prompt of one token gets logprobs for the tokens of an earlier request's prompt."""

import os
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"

speculation = {"method": "ngram", "num_speculative_tokens": 3}
engine = LLM(
    MODEL, enforce_eager=True, dtype="float32", max_model_len=128, speculative_config=speculation
).llm_engine
engine.add_request("long", "The tide", SamplingParams(max_tokens=40, ignore_eos=True))
engine.add_request(
    "earlier", {"prompt_token_ids": [101, 102, 103, 104]}, SamplingParams(max_tokens=1)
)
for _ in range(4):
    engine.step()
parameters = SamplingParams(max_tokens=1, prompt_logprobs=0)
engine.add_request("late", {"prompt_token_ids": [100]}, parameters)
results = {}
while engine.has_unfinished_requests():
    results |= {result.request_id: result for result in engine.step()}
expected, got = [None], [row and list(row) for row in results["late"].prompt_logprobs]

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
