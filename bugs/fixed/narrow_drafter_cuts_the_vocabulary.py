"""A probabilistic drafter with fewer tokens than its target keeps the target from the others."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from safetensors.torch import load_file, save_file
from vllm import LLM, SamplingParams

command = ["interpreted-vllm", "tiny", "llama", "--drafter", "eagle3"]
TWIN = subprocess.check_output(command, text=True).strip()

NARROW = 300
with tempfile.TemporaryDirectory() as folder:
    config = json.loads(Path(TWIN, "eagle3", "config.json").read_text())
    config |= {"vocab_size": NARROW, "draft_vocab_size": NARROW}
    Path(folder, "config.json").write_text(json.dumps(config))
    weights = load_file(f"{TWIN}/eagle3/model.safetensors")
    del weights["embed_tokens.weight"]  # it takes the target's
    weights["lm_head.weight"] = weights["lm_head.weight"][:NARROW].clone()
    save_file(weights, f"{folder}/model.safetensors")
    speculation = {
        "method": "eagle3",
        "model": folder,
        "num_speculative_tokens": 3,
        "draft_sample_method": "probabilistic",
    }
    llm = LLM(TWIN, enforce_eager=True, max_model_len=128, speculative_config=speculation)
prompt, expected = [50, 60, 70], []
for _ in range(8):  # a first token is never drafted
    [result] = llm.generate(
        {"prompt_token_ids": prompt + expected}, SamplingParams(temperature=0, max_tokens=1)
    )
    expected += result.outputs[0].token_ids
parameters = SamplingParams(temperature=0, max_tokens=8, ignore_eos=True)
got = list(llm.generate({"prompt_token_ids": prompt}, parameters)[0].outputs[0].token_ids)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
