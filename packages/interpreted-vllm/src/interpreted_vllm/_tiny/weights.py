"""A twin's weights.

Each block adds a little to the embedding. So the next token depends most on the last one, which is
what lets an untrained drafter be right, and the context decides among the close ones.
"""

import re
import zlib
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .tokenizer import IDS, UNPRINTABLE, VOCABULARY

Tensors = dict[str, Tensor]
_WRITES_TO_THE_RESIDUAL = re.compile(
    r"\b(o_proj|out_proj|down_proj|c_proj|dense|dense_4h_to_h|output_linear|w2|fc2)"
)
_BLOCK_GAIN, _LOGIT_GAIN = 0.25, 3.0
# Each mark, and the tokens that it follows. So strings, calls, reasoning and answers come to an
# end, and a drafter sees that end coming.
_FOLLOWS = {
    '"}': "et ta ao oi in ns",
    '"}}': "te at oa io ni sn",
    "</tool_call>": '"}}',
    "</think>": "he ra do li cn us",
    "<|end|>": '"} </tool_call> eh ar od il',
}


class Bigrams(NamedTuple):
    """What a twin would say without its layers, which is all that its drafters know."""

    embedding: Tensor
    head: Tensor

    def next_tokens(self) -> Tensor:
        return (self.embedding.double() @ self.head.double().T).argmax(-1)


def bigrams(model: Any) -> Bigrams:
    own = model.get_input_embeddings().weight
    is_tied, width = own is model.get_output_embeddings().weight, own.shape[1]
    embedding = noise("embedding", VOCABULARY, width).bfloat16().float()
    head = embedding if is_tied else noise("head", VOCABULARY, width)
    signs = _signs(width) if is_tied else 1
    head[UNPRINTABLE] /= 2
    for mark, before in _FOLLOWS.items():
        rows = embedding[[IDS[piece] for piece in before.split()]].double()
        head[IDS[mark]] = (rows.sum(0) * signs / len(rows) ** 0.5).bfloat16()
    return Bigrams(embedding, (head * signs * (_LOGIT_GAIN / width**0.5)).bfloat16().float())


def fill(model: Any) -> None:
    embedding, head = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    # A lone number is a constant, such as an activation's epsilon.
    stored = model.state_dict(keep_vars=True).items()
    weights = {name: each for name, each in stored if each.is_floating_point() and each.dim()}
    width = embedding.shape[1]
    last_norm = [
        weight
        for name, weight in weights.items()
        if weight.shape == (width,) and name.endswith("weight") and not re.search(r"\.\d", name)
    ][-1:]
    own, scale = bigrams(model), _logit_scale(model.config)
    if hasattr(model.config, "ngpt_alpha_init"):  # its states are of length 1
        unit = torch.where(own.embedding < 0, -1, 1) * (_signs(width) > 0) * (2 / width) ** 0.5
        own = Bigrams(unit, own.head * width**0.5)
    for name, weight in weights.items():
        values = noise(name, *weight.shape)
        gain = _BLOCK_GAIN if _WRITES_TO_THE_RESIDUAL.search(name) else 1.0
        if weight is embedding:
            values = own.embedding
        elif weight is head:
            values = own.head / scale
        elif name.endswith("A_log"):  # a slow decay, so that a wrong state is remembered
            values = values / 2 - 2.5
        elif weight.dim() < 2 or name.endswith("bias"):
            # A norm starts from 1 or from 0. What torch drew differs between processors.
            start = weight.flatten()[0].item() if weight.unique().numel() == 1 else 0
            values = values * (gain / 10 * min(abs(start) or 1, 1)) + start
            if embedding is head and any(weight is norm for norm in last_norm):
                # Or a token would be followed by itself, and by nothing else.
                values = _signs(width) * (_LOGIT_GAIN / width**0.5 / scale) + start - 1
        else:
            is_convolution = weight.dim() == 3 and "conv" in name
            values *= gain / (weight.shape[-1] if is_convolution else width) ** 0.5
        # Exact in every type, so that only the arithmetic differs between them.
        weight.data.copy_(values.bfloat16())


def _logit_scale(config: Any) -> float:
    def given(name: str) -> float:
        return getattr(config, name, None) or 1.0

    return given("logit_scale") * given("lm_head_multiplier") / given("logits_scaling")


def _signs(width: int) -> Tensor:
    return torch.tensor([1.0, -1.0]).repeat(width // 2)


def noise(name: str, *shape: int) -> Tensor:
    """Of variance 1. Integers are drawn, since torch's floats differ between processors."""
    steps = np.random.RandomState(zlib.crc32(name.encode())).randint(-127, 128, shape)
    return torch.tensor(steps, dtype=torch.float32) * (3**0.5 / 127)


def faint(name: str, rows: int, columns: int) -> Tensor:
    """A matrix whose output is a tenth of its input."""
    return noise(name, rows, columns) / (10 * columns**0.5)
