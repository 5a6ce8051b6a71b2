"""Beam search fails when a beam fills the context before it has max_tokens."""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM
from vllm.sampling_params import BeamSearchParams

command = ["interpreted-vllm", "tiny", "llama"]
TWIN = subprocess.check_output(command, text=True).strip()

llm = LLM(TWIN, enforce_eager=True, max_model_len=128)
parameters = BeamSearchParams(beam_width=2, max_tokens=6, ignore_eos=True)
expected = [128, 128]
try:
    [result] = llm.beam_search([{"prompt_token_ids": list(range(100, 225))}], parameters)
    got = [len(beam.tokens) for beam in result.sequences]
except Exception as error:
    got = repr(error)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
