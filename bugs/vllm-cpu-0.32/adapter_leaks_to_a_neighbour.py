"""A request without an adapter gets the one of its neighbour in the batch."""

import json
import os
import sys
import tempfile
from pathlib import Path

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
os.environ["VLLM_USE_V2_MODEL_RUNNER"] = "0"

import torch
from safetensors.torch import save_file
from vllm import LLM, SamplingParams
from vllm.lora.request import LoRARequest

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"

llm = LLM(
    MODEL,
    dtype="bfloat16",
    enforce_eager=True,
    max_model_len=128,
    kv_cache_memory_bytes=2**28,
    gpu_memory_utilization=0.1,
    enable_lora=True,
)
size = llm.llm_engine.model_config.get_hidden_size()
stem = "base_model.model.model.layers.0.self_attn.o_proj"
weights = {
    f"{stem}.lora_A.weight": torch.ones(8, size),
    f"{stem}.lora_B.weight": torch.randn(size, 8),
}
config = {"r": 8, "lora_alpha": 8, "target_modules": ["o_proj"]}
with tempfile.TemporaryDirectory() as folder:
    save_file(weights, Path(folder, "adapter_model.safetensors"))
    Path(folder, "adapter_config.json").write_text(json.dumps(config))
    prompts, parameters = 2 * ["The tide comes in"], SamplingParams(temperature=0, max_tokens=6)
    expected, got = (
        llm.generate(prompts, parameters, lora_request=[None, other], use_tqdm=False)[0]
        .outputs[0]
        .text
        for other in (None, LoRARequest("adapter", 1, folder))
    )

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
