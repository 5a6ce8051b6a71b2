"""A token that the tokenizer has and the model lacks ends the engine, with its other requests."""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from transformers import AutoTokenizer
from vllm import LLM, SamplingParams
from vllm.exceptions import VLLMValidationError

command = ["interpreted-vllm", "tiny", "llama"]
TWIN = subprocess.check_output(command, text=True).strip()

with tempfile.TemporaryDirectory() as folder:
    tokenizer = AutoTokenizer.from_pretrained(TWIN)
    tokenizer.add_tokens([f"<reserved{number}>" for number in range(100)])
    tokenizer.save_pretrained(folder)
    engine = LLM(TWIN, tokenizer=folder, enforce_eager=True, max_model_len=128).llm_engine
engine.add_request("other", "Hello", SamplingParams(max_tokens=4, ignore_eos=True))
with suppress(VLLMValidationError):
    engine.add_request("reserved", "Hello <reserved90>", SamplingParams(max_tokens=4))
expected = got = "the other request ends"
try:
    while engine.has_unfinished_requests():
        engine.step()
except Exception as error:
    got = f"the engine raises {error!r}"

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
