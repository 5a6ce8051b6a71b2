"""Bad words of more than 1,024 tokens in all end the engine, with its other requests."""

import os
import subprocess
import sys
from contextlib import suppress

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams
from vllm.exceptions import VLLMValidationError

command = ["interpreted-vllm", "tiny", "llama"]
TWIN = subprocess.check_output(command, text=True).strip()

engine = LLM(TWIN, enforce_eager=True, max_model_len=128).llm_engine
engine.add_request("other", "Hello", SamplingParams(max_tokens=4, ignore_eos=True))
with suppress(VLLMValidationError):
    words = [f"{number} IS NOT TO BE SAID" for number in range(100)]
    engine.add_request("long", "Hello", SamplingParams(max_tokens=4, bad_words=words))
expected = got = "the other request ends"
try:
    while engine.has_unfinished_requests():
        engine.step()
except Exception as error:
    got = f"the engine raises {error!r}"

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
