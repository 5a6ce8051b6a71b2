"""A twin's MTP head. transformers has no such module, and passes over its tensors."""

import re
from typing import Any

import torch
from torch import Tensor

from .weights import Tensors, faint

COUNTS = ("num_nextn_predict_layers", "mtp_num_hidden_layers")


def mtp_head(config: Any, target: Tensors) -> Tensors:
    """It is the target's last layer again, on little but the embedding. Empty if it is unknown."""
    width = config.hidden_size
    last = re.compile(rf".*\blayers\.{config.num_hidden_layers - 1}\.(.*)")
    layer = {found[1]: tensor for name, tensor in target.items() if (found := last.match(name))}
    merge = torch.cat([torch.eye(width), faint("mtp", width, width)], 1)

    def own(ending: str) -> Tensor:
        return next(tensor for name, tensor in target.items() if name.endswith(ending))

    if config.model_type.startswith(("qwen3_5", "qwen3_next")):
        unit = torch.zeros(width)  # these norms add 1 to their weight
        head = {"fc": merge, "norm": own("model.norm.weight")}
        head |= {"pre_fc_norm_embedding": unit, "pre_fc_norm_hidden": unit}
        within, around = "mtp.layers.0.", "mtp."
    elif config.model_type.startswith(("deepseek_v3", "glm4_moe")):
        head = {"eh_proj": merge, "enorm": torch.ones(width), "hnorm": torch.ones(width)}
        head |= {"embed_tokens": own("embed_tokens.weight")}
        head |= {"shared_head.norm": own("model.norm.weight")}
        head |= {"shared_head.head": target.get("lm_head.weight", head["embed_tokens"])}
        within = around = f"model.layers.{config.num_hidden_layers}."
    else:
        return {}
    tensors = {within + name: tensor for name, tensor in layer.items()}
    tensors |= {f"{around}{name}.weight": tensor for name, tensor in head.items()}
    return {name: tensor.to(torch.bfloat16, copy=True) for name, tensor in tensors.items()}
