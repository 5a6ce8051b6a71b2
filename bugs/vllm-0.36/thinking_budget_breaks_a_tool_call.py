"""<tool_call> ends Qwen3's reasoning, but the budget still forces a </think> into the grammar."""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams
from vllm.sampling_params import StructuredOutputsParams

TWIN = subprocess.check_output(["interpreted-vllm", "tiny"], text=True).strip()

llm = LLM(TWIN, enforce_eager=True, max_model_len=128, reasoning_parser="qwen3")


def answer(budget):
    digits = StructuredOutputsParams(regex="[0-9]{8}")
    parameters = SamplingParams(
        temperature=0, structured_outputs=digits, thinking_token_budget=budget
    )
    [output] = llm.generate("<think>a<tool_call>", parameters)[0].outputs
    return output.text, output.finish_reason


expected, got = answer(None), answer(5)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
