"""A LoRA adapter in PEFT's format, small enough to leave the drafters right in part."""

import re

from .errors import TwinError
from .layers import Fields
from .weights import Tensors, faint, noise

_RANK = 8
_PROJECTION = re.compile(
    r".*\.\d+\..*\.(([qkvo]|qkv|(q|kv)_[ab]|gate|up|gate_up|down|in|out)_proj\w*|w[123])\.weight"
)
# vLLM refuses an adapter of the head for many models, and for these wants all experts in one.
_WITH_A_HEAD, _WITH_STACKED_EXPERTS = ("llama",), ("gemma4_text", "qwen3_5_moe_text")


def adapter(model_type: str, target: Tensors) -> tuple[Fields, Tensors]:
    names = [name for name in target if _PROJECTION.fullmatch(name) and target[name].dim() == 2]
    if model_type in _WITH_STACKED_EXPERTS:
        names = [name for name in names if ".experts." not in name]
    if not names:
        raise TwinError("the model has no q_proj, in_proj or down_proj to adapt: leave out --lora")
    if model_type in _WITH_A_HEAD and "lm_head.weight" in target:
        names.append("lm_head.weight")
    tensors, modules = {}, set()
    for name in names:
        stem = f"base_model.model.{name.removesuffix('.weight')}"
        rows, columns = target[name].shape
        tensors[f"{stem}.lora_A.weight"] = noise(stem, _RANK, columns) / columns**0.5
        tensors[f"{stem}.lora_B.weight"] = 2 * faint(f"{stem}.B", rows, _RANK)
        modules.add(stem.rpartition(".")[2])
    config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": _RANK, "lora_alpha": _RANK}
    return config | {"target_modules": sorted(modules)}, tensors
