"""With specialize_active_lora, a graph leaves out the adapter when a plain request is beside it."""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams
from vllm.lora.request import LoRARequest

command = ["interpreted-vllm", "tiny", "llama", "--lora"]
TWIN = subprocess.check_output(command, text=True).strip()

llm = LLM(
    TWIN,
    max_model_len=128,
    max_num_seqs=2,
    enable_lora=True,
    max_loras=2,
    specialize_active_lora=True,
    compilation_config={"cudagraph_capture_sizes": [1, 2]},
)
prompt, adapter = {"prompt_token_ids": [50, 60, 70]}, LoRARequest("tuned", 1, f"{TWIN}/lora")
parameters = SamplingParams(temperature=0, max_tokens=8, ignore_eos=True, logprobs=0)
adapted, _ = llm.generate([prompt] * 2, parameters, lora_request=adapter)
mixed, _ = llm.generate([prompt] * 2, parameters, lora_request=[adapter, None])
expected, got = (result.outputs[0].cumulative_logprob for result in (adapted, mixed))

print("The logprob of the adapted answer")
print(f"expected: {expected:.3f}")
print(f"got:      {got:.3f}")
sys.exit(int(not abs(got - expected) < 0.1))
