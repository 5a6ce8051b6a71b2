"""The metrics of a streamed output go on changing after it was handed out."""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams
from vllm.sampling_params import RequestOutputKind

command = ["interpreted-vllm", "tiny", "llama"]
TWIN = subprocess.check_output(command, text=True).strip()

engine = LLM(TWIN, enforce_eager=True, max_model_len=128, disable_log_stats=False).llm_engine
engine.add_request(
    "streamed",
    "Hello",
    SamplingParams(max_tokens=4, ignore_eos=True, output_kind=RequestOutputKind.DELTA),
)
outputs = []
while engine.has_unfinished_requests():
    outputs += engine.step()

print("The count of generated tokens in each output's metrics")
expected, got = [1, 2, 3, 4], [output.metrics.num_generation_tokens for output in outputs]

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
