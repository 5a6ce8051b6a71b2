"""With drafts, an adapter of lm_head is applied to another request's rows of logits."""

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
from vllm.lora.request import LoRARequest

command = ["interpreted-vllm", "tiny", "llama"]
TWIN = subprocess.check_output(command, text=True).strip()

speculation = {"method": "ngram", "num_speculative_tokens": 3}
llm = LLM(
    TWIN,
    enforce_eager=True,
    max_model_len=128,
    max_num_seqs=4,
    enable_lora=True,
    speculative_config=speculation,
)
torch.manual_seed(0)
stem, prompt = "base_model.model.lm_head", [50, 60, 70]
with tempfile.TemporaryDirectory() as folder:
    weights = {
        f"{stem}.lora_A.weight": torch.randn(8, 128),
        f"{stem}.lora_B.weight": torch.randn(509, 8),
    }
    save_file(weights, f"{folder}/adapter_model.safetensors")
    config = {"r": 8, "lora_alpha": 8, "target_modules": ["lm_head"]}
    Path(folder, "adapter_config.json").write_text(json.dumps(config))
    adapter, expected = LoRARequest("head", 1, folder), []
    for _ in range(5):  # a first token is never drafted
        first = SamplingParams(temperature=0, max_tokens=1)
        [result] = llm.generate(
            {"prompt_token_ids": prompt + expected}, first, lora_request=adapter
        )
        expected += result.outputs[0].token_ids
    parameters = SamplingParams(temperature=0, max_tokens=5, ignore_eos=True)
    results = llm.generate(
        [{"prompt_token_ids": prompt}] * 2, parameters, lora_request=[None, adapter]
    )
got = list(results[1].outputs[0].token_ids)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
