"""After one grammar of xgrammar's, a schema that falls back to guidance is refused."""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams
from vllm.sampling_params import StructuredOutputsParams

command = ["interpreted-vllm", "tiny", "llama"]
TWIN = subprocess.check_output(command, text=True).strip()

llm = LLM(TWIN, enforce_eager=True, max_model_len=128)
llm.generate("A", SamplingParams(structured_outputs=StructuredOutputsParams(regex="X")))
schema = {"type": "integer", "multipleOf": 7, "minimum": 10, "maximum": 20}
parameters = SamplingParams(temperature=0, structured_outputs=StructuredOutputsParams(json=schema))
expected = "14"
try:
    got = llm.generate("A", parameters)[0].outputs[0].text.strip()
except Exception as error:
    got = repr(error)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
