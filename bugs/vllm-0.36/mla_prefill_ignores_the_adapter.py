"""An adapter of MLA's kv_b_proj acts when a token is decoded, and not on the prompt."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from safetensors.torch import load_file, save_file
from vllm import LLM, SamplingParams
from vllm.lora.request import LoRARequest

command = ["interpreted-vllm", "tiny", "deepseek_v3", "--lora"]
TWIN = subprocess.check_output(command, text=True).strip()

llm = LLM(
    TWIN, dtype="float16", enforce_eager=True, max_model_len=128, max_num_seqs=4, enable_lora=True
)
with tempfile.TemporaryDirectory() as folder:
    factors = load_file(f"{TWIN}/lora/adapter_model.safetensors")
    kept = {name: 2 * factor for name, factor in factors.items() if "kv_b_proj" in name}
    save_file(kept, f"{folder}/adapter_model.safetensors")
    config = {"r": 8, "lora_alpha": 8, "target_modules": ["kv_b_proj"]}
    Path(folder, "adapter_config.json").write_text(json.dumps(config))
    parameters = SamplingParams(temperature=0, max_tokens=2, logprobs=0, allowed_token_ids=[80])
    plain, adapted = llm.generate(
        [{"prompt_token_ids": [50, 60, 70]}] * 2,
        parameters,
        lora_request=[None, LoRARequest("own", 1, folder)],
    )
pairs = zip(plain.outputs[0].logprobs, adapted.outputs[0].logprobs, strict=True)
acts = [abs(one[80].logprob - other[80].logprob) > 0.01 for one, other in pairs]
expected, got = "it acts on tokens [0, 1]", f"it acts on tokens {[n for n in (0, 1) if acts[n]]}"

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
