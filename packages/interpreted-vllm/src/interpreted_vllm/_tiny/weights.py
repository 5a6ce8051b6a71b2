"""A twin's weights.

Each block adds a little to the embedding. So the next token depends most on the last one, which is
what lets an untrained drafter be right, and the context decides among the close ones.
"""

import re
import zlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

_WRITES_TO_THE_RESIDUAL = re.compile(
    r"\b(o_proj|out_proj|down_proj|c_proj|dense|dense_4h_to_h|output_linear|w2|fc2)"
)
_BLOCK_GAIN, _LOGIT_GAIN = 0.25, 3.0


def fill(model: Any) -> None:
    embedding, head = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    for name, weight in model.state_dict(keep_vars=True).items():
        if not weight.is_floating_point():
            continue
        values = noise(name, *weight.shape)
        gain = _BLOCK_GAIN if _WRITES_TO_THE_RESIDUAL.search(name) else 1.0
        if weight is head:
            values *= _LOGIT_GAIN / weight.shape[1] ** 0.5
        elif name.endswith("A_log"):  # a slow decay, so that a wrong state is remembered
            values = values / 2 - 2.5
        elif weight.dim() < 2 or name.endswith("bias"):
            # A norm starts from 1 or from 0. What torch drew differs between processors.
            start = weight.flatten()[0].item() if weight.unique().numel() == 1 else 0
            values = values * (gain / 10) + start
        elif weight is not embedding:
            is_convolution = weight.dim() == 3 and "conv" in name
            values *= (
                gain / (weight.shape[-1] if is_convolution else model.config.hidden_size) ** 0.5
            )
        # Exact in every type, so that only the arithmetic differs between them.
        weight.data.copy_(values.bfloat16())


def noise(name: str, *shape: int) -> Tensor:
    """Of variance 1. Integers are drawn, since torch's floats differ between processors."""
    steps = np.random.RandomState(zlib.crc32(name.encode())).randint(-127, 128, shape)
    return torch.tensor(steps, dtype=torch.float32) * (3**0.5 / 127)
