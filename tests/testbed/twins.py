"""Twins from `interpreted-vllm tiny`, cached beside the tiny model."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from interpreted_vllm._tiny.published import LACKING

CACHE = Path(__file__).resolve().parents[2] / ".cache"
_FLOAT8 = {"type": "float", "num_bits": 8, "symmetric": True}
# As Qwen and DeepSeek publish it, as the first FP8 checkpoints did, and as llm-compressor does.
FP8 = {
    "blocks": {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": [128, 128],
    },
    "static": {"quant_method": "fp8", "activation_scheme": "static"},
    "channels": {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "quantization_status": "compressed",
        "ignore": ["lm_head"],
        "config_groups": {
            "group_0": {
                "targets": ["Linear"],
                "weights": _FLOAT8 | {"strategy": "channel", "dynamic": False},
                "input_activations": _FLOAT8 | {"strategy": "token", "dynamic": True},
            }
        },
    },
}


@functools.cache
def twin(model_type: str, *options: str, fp8: str | None = None) -> str:
    """It is made in a child, so the caller stays clean."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as config:
        if fp8:
            own = {"model_type": model_type, "quantization_config": FP8[fp8]}
            json.dump(LACKING.get(model_type, {}) | own, config)
            config.flush()
        command = [sys.executable, "-m", "interpreted_vllm", "tiny", *options]
        env = os.environ | {"INTERPRETED_VLLM": "", "XDG_CACHE_HOME": str(CACHE)}
        model = config.name if fp8 else model_type
        return subprocess.check_output([*command, model], env=env, text=True).strip()


def with_drafter(model_type: str, method: str, fp8: str | None = None) -> tuple[str, dict]:
    """A twin, and its speculative config."""
    config = {"method": method, "num_speculative_tokens": 3}
    if method in ("mtp", "ngram"):
        return twin(model_type, fp8=fp8), config
    if method in ("dflash2", "dspine", "xpress"):
        del config["method"]
    folder = twin(model_type, f"--drafter={method}", fp8=fp8)
    return folder, config | {"model": f"{folder}/{method}"}
