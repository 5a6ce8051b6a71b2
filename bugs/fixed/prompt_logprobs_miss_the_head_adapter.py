"""Prompt logprobs apply an adapter of lm_head to some of the prompt's positions only."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

import torch
from safetensors.torch import save_file
from vllm import LLM, SamplingParams
from vllm.exceptions import VLLMValidationError
from vllm.lora.request import LoRARequest

command = ["interpreted-vllm", "tiny", "llama"]
TWIN = subprocess.check_output(command, text=True).strip()

llm = LLM(
    TWIN,
    enforce_eager=True,
    max_model_len=128,
    max_num_seqs=4,
    enable_lora=True,
    lora_target_modules=["o_proj", "lm_head"],
)
torch.manual_seed(0)
stem = "base_model.model.lm_head"
with tempfile.TemporaryDirectory() as folder:
    weights = {
        f"{stem}.lora_A.weight": torch.randn(8, 128),
        f"{stem}.lora_B.weight": torch.randn(509, 8),
    }
    save_file(weights, f"{folder}/adapter_model.safetensors")
    config = {"r": 8, "lora_alpha": 8, "target_modules": ["lm_head"]}
    Path(folder, "adapter_config.json").write_text(json.dumps(config))
    adapter = LoRARequest("head", 1, folder)
    parameters = SamplingParams(temperature=0, max_tokens=6, ignore_eos=True)
    [result] = llm.generate({"prompt_token_ids": [50]}, parameters, lora_request=adapter)
    expected = list(result.outputs[0].token_ids)
    try:
        parameters = SamplingParams(max_tokens=1, prompt_logprobs=1)
        [result] = llm.generate(
            {"prompt_token_ids": [50, *expected]}, parameters, lora_request=adapter
        )
        got = [min(row, key=lambda token: row[token].rank) for row in result.prompt_logprobs[1:]]
    except VLLMValidationError:
        got = "a refusal"
    except Exception as error:
        got = repr(error)

print("The likeliest token at each position of a greedy answer")
print("expected:", expected, "or a refusal")
print("got:     ", got)
sys.exit(int(got not in (expected, "a refusal")))
