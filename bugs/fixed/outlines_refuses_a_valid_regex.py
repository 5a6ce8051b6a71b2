"""With outlines, a regex that starts with a negated letter and ends in an anchor is refused."""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams
from vllm.sampling_params import StructuredOutputsParams

command = ["interpreted-vllm", "tiny", "llama"]
TWIN = subprocess.check_output(command, text=True).strip()

llm = LLM(
    TWIN, enforce_eager=True, max_model_len=128, structured_outputs_config={"backend": "outlines"}
)
parameters = SamplingParams(
    temperature=0, structured_outputs=StructuredOutputsParams(regex="[^a]$")
)
expected = "one character"
try:
    text = llm.generate("Hello", parameters)[0].outputs[0].text
    got = expected if len(text) == 1 and text != "a" else repr(text)
except Exception as error:
    got = repr(error)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
