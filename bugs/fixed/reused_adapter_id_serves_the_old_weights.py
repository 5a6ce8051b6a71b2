"""An adapter that is given a used id is silently served with the earlier one's weights."""

import os
import shutil
import subprocess
import sys
import tempfile

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from safetensors.torch import load_file, save_file
from vllm import LLM, SamplingParams
from vllm.exceptions import VLLMValidationError
from vllm.lora.request import LoRARequest

command = ["interpreted-vllm", "tiny", "llama", "--lora"]
TWIN = subprocess.check_output(command, text=True).strip()

llm = LLM(
    TWIN, enforce_eager=True, max_model_len=128, max_num_seqs=4, enable_lora=True, max_loras=2
)
parameters = SamplingParams(temperature=0, max_tokens=8, ignore_eos=True)


def answer(*adapter):
    [result] = llm.generate("Hello", parameters, lora_request=LoRARequest(*adapter))
    return result.outputs[0].token_ids


with tempfile.TemporaryDirectory() as folder:
    shutil.copytree(f"{TWIN}/lora", folder, dirs_exist_ok=True)
    weights = load_file(f"{TWIN}/lora/adapter_model.safetensors")
    save_file(
        {name: 8 * weight for name, weight in weights.items()},
        f"{folder}/adapter_model.safetensors",
    )
    answer("first", 1, f"{TWIN}/lora")
    expected = answer("second", 2, folder)
    try:
        got = answer("second", 1, folder)
    except VLLMValidationError:
        got = "a refusal"

print("expected:", expected, "or a refusal")
print("got:     ", got)
sys.exit(int(got not in (expected, "a refusal")))
