"""An engine without a tokenizer takes stop strings, and generates past them."""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from transformers import AutoTokenizer
from vllm import LLM, SamplingParams
from vllm.exceptions import VLLMValidationError

command = ["interpreted-vllm", "tiny", "llama"]
TWIN = subprocess.check_output(command, text=True).strip()

llm = LLM(TWIN, enforce_eager=True, max_model_len=128, skip_tokenizer_init=True)
letter = AutoTokenizer.from_pretrained(TWIN).convert_tokens_to_ids("X")
parameters = SamplingParams(max_tokens=8, allowed_token_ids=[letter], stop=["XX"])
try:
    [result] = llm.generate({"prompt_token_ids": [50, 60]}, parameters)
    got = f"{len(result.outputs[0].token_ids)} tokens"
except VLLMValidationError:
    got = "a refusal"

print("expected: 2 tokens or a refusal")
print("got:     ", got)
sys.exit(int(got not in ("2 tokens", "a refusal")))
