"""A LoRA adapter in PEFT's format, small enough to leave the drafters right in part."""

import re

from .errors import TwinError
from .layers import Fields
from .weights import Tensors, faint, noise

_RANK = 8
_ADAPTED = re.compile(r"(.*\.(?:self_attn|mlp)\.((?:q|v|o|up|down)_proj))\.weight")


def adapter(target: Tensors) -> tuple[Fields, Tensors]:
    tensors, modules = {}, set()
    for name, weight in target.items():
        if found := _ADAPTED.fullmatch(name):
            stem, (rows, columns) = f"base_model.model.{found[1]}", weight.shape
            tensors[f"{stem}.lora_A.weight"] = noise(stem, _RANK, columns) / columns**0.5
            tensors[f"{stem}.lora_B.weight"] = 2 * faint(f"{stem}.B", rows, _RANK)
            modules.add(found[2])
    if not modules:
        raise TwinError("the model has no q_proj, o_proj or down_proj to adapt: leave out --lora")
    config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": _RANK, "lora_alpha": _RANK}
    return config | {"target_modules": sorted(modules)}, tensors
