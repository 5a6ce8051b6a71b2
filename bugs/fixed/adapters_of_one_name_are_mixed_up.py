"""Of two adapters with one name and different ids, a batch loads only one."""

import os
import shutil
import subprocess
import sys
import tempfile

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from safetensors.torch import load_file, save_file
from vllm import LLM, SamplingParams
from vllm.lora.request import LoRARequest

command = ["interpreted-vllm", "tiny", "llama", "--lora"]
TWIN = subprocess.check_output(command, text=True).strip()

llm = LLM(
    TWIN, enforce_eager=True, max_model_len=128, max_num_seqs=4, enable_lora=True, max_loras=2
)
prompt = {"prompt_token_ids": [50, 60, 70]}
parameters = SamplingParams(temperature=0, max_tokens=8, ignore_eos=True)
with tempfile.TemporaryDirectory() as folder:
    shutil.copytree(f"{TWIN}/lora", folder, dirs_exist_ok=True)
    weights = load_file(f"{TWIN}/lora/adapter_model.safetensors")
    save_file(
        {name: 8 * weight for name, weight in weights.items()},
        f"{folder}/adapter_model.safetensors",
    )
    adapters = [LoRARequest("tuned", 1, f"{TWIN}/lora"), LoRARequest("tuned", 2, folder)]
    [alone] = llm.generate(prompt, parameters, lora_request=LoRARequest("other", 3, folder))
    expected = alone.outputs[0].token_ids
    try:
        got = llm.generate([prompt] * 2, parameters, lora_request=adapters)[1].outputs[0].token_ids
    except Exception as error:
        got = repr(error)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
