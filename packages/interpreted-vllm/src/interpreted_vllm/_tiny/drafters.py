"""Drafters of one layer, in the formats of the published ones. They are built, not trained."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .layers import Fields
from .tokenizer import END, MASK, VOCABULARY
from .weights import Bigrams, Tensors, faint, noise

_HEAD, _ROPE_THETA = 32, 10000.0
_RANK, _CANDIDATES, _XPRESS_BLOCK = 32, 16, 4
_XPRESS_MLP = 128  # its kernel reads whole tiles of 64
_ATTENTION = "layers.0.self_attn."


def draft_model(target: Any, known: Bigrams) -> tuple[Fields, Tensors]:
    layer = _layer("draft", target.hidden_size) | {"embed_tokens.weight": known.embedding}
    tensors = {f"model.{name}": tensor for name, tensor in layer.items()}
    return _config(target, "llama", "LlamaForCausalLM"), tensors | {"lm_head.weight": known.head}


def eagle3(target: Any, known: Bigrams) -> tuple[Fields, Tensors]:
    """Its residual is the target's states, so the embedding comes by attention to its own place."""
    width = target.hidden_size
    taps = sorted({0, _layers(target) // 2, _layers(target)})
    from_the_embedding = torch.cat([torch.eye(width), faint("states", width, width)], 1)
    tensors = _layer("eagle3", target.hidden_size) | {
        **{f"{_ATTENTION}{part}_proj.weight": 2 * from_the_embedding for part in "qkv"},
        f"{_ATTENTION}o_proj.weight": torch.eye(width),
        "layers.0.hidden_norm.weight": torch.full((width,), 0.25),
        "embed_tokens.weight": known.embedding,
        "fc.weight": faint("fc", width, len(taps) * width),
        "lm_head.weight": known.head,
    }
    config = _config(target, "llama", "LlamaForCausalLMEagle3")
    config |= {"draft_vocab_size": VOCABULARY, "eagle_aux_hidden_state_layer_ids": taps}
    return config | {"num_aux_hidden_states": len(taps), "norm_before_residual": True}, {
        name.replace("layers.0.", "midlayer."): tensor for name, tensor in tensors.items()
    }


def dflash(target: Any, known: Bigrams) -> tuple[Fields, Tensors]:
    """It drafts a block at once, at masks that follow the last token.

    That token's embedding has a code for each of its next few, and head n looks n places back.
    """
    width, heads = target.hidden_size, target.hidden_size // _HEAD
    codes, tokens, parts = noise("codes", VOCABULARY, _HEAD), torch.arange(VOCABULARY), []
    for _ in range(heads):
        parts.append(codes[tokens := known.next_tokens()[tokens]])
    embedding = torch.cat(parts, 1)
    embedding[MASK] = 0
    tensors = _layer("dflash", target.hidden_size) | {
        **{f"{_ATTENTION}{part}_proj.bias": torch.zeros(width) for part in "vo"},
        f"{_ATTENTION}q_proj.bias": _rotated(0).repeat(heads),
        f"{_ATTENTION}k_proj.bias": torch.cat([_rotated(n + 1) for n in range(heads)]),
        f"{_ATTENTION}q_proj.weight": torch.zeros(width, width),
        f"{_ATTENTION}k_proj.weight": torch.zeros(width, width),
        f"{_ATTENTION}v_proj.weight": torch.eye(width),
        f"{_ATTENTION}o_proj.weight": torch.eye(width),
        f"{_ATTENTION}q_norm.weight": torch.full((_HEAD,), 8.0),
        f"{_ATTENTION}k_norm.weight": torch.full((_HEAD,), 4.0),
        "embed_tokens.weight": embedding,
        "fc.weight": faint("fc", width, width),
        "hidden_norm.weight": torch.full((width,), 0.125),
        "lm_head.weight": codes.repeat(1, heads) / 8,
    }
    own = {"mask_token_id": MASK, "target_layer_ids": [_layers(target) - 1]}
    config = _config(target, "qwen3", "DFlashDraftModel")
    return config | {"attention_bias": True, "block_size": heads + 1, "dflash_config": own}, tensors


def dspark(target: Any, known: Bigrams) -> tuple[Fields, Tensors]:
    """DFlash's layer, with a head that goes from each token to the next and does the work."""
    width, (config, tensors) = target.hidden_size, dflash(target, known)
    tensors |= {
        "lm_head.weight": faint("dspark", VOCABULARY, width),
        "markov_head.markov_w1.weight": known.embedding,
        "markov_head.markov_w2.weight": known.head,
        "confidence_head.proj.weight": faint("confidence", 1, width),
        "confidence_head.proj.bias": torch.zeros(1),
    }
    config |= config.pop("dflash_config") | {"architectures": ["Qwen3DSparkModel"]}
    own = {"block_size": width // _HEAD, "markov_rank": width, "enable_confidence_head": True}
    return config | own, tensors


def dflash2(target: Any, known: Bigrams) -> tuple[Fields, Tensors]:
    """DFlash's layer between short convolutions, and a walk through each place's best tokens."""
    width, (config, tensors) = target.hidden_size, dflash(target, known)
    taps, groups = 2, width // _HEAD
    kernel = torch.stack([torch.ones(2, width), faint("taps", 2, width)], 1)
    for name in ("layers.0.attention_conv", "layers.0.mlp_conv"):
        tensors[f"{name}.base_kernel"] = kernel.clone()
        tensors[f"{name}.kernel_projection.weight"] = faint(name, 2 * taps * groups, width)
    tensors |= {
        "candidate_selector.predecessor_codebook": noise("predecessors", VOCABULARY, _RANK),
        "candidate_selector.successor_codebook": noise("successors", VOCABULARY, _RANK),
        "candidate_selector.hidden_projection.weight": faint("selector", _RANK, width),
    }
    config["dflash_config"] |= {
        "conv_kernel_size": taps,
        "conv_group_size": _HEAD,
        "selector_rank": _RANK,
        "selector_top_k": _CANDIDATES,
    }
    return config | {"architectures": ["DFlash2DraftModel"]}, tensors


def dspine(target: Any, known: Bigrams) -> tuple[Fields, Tensors]:
    """DFlash's layer, after which each place gets a message from the one before."""
    width, (config, tensors) = target.hidden_size, dflash(target, known)
    shapes = dict.fromkeys(("message", "receiver_gate", "predecessor_gate"), (_RANK, _RANK))
    shapes |= {"readouts.0": (_RANK, width), "writes.0": (width, _RANK)}
    tensors |= {f"injection.{name}.weight": faint(name, *shape) for name, shape in shapes.items()}
    tensors["injection.gate_bias"] = torch.zeros(_RANK)
    tensors["transfer_codebook"] = faint("transfer", VOCABULARY, _RANK)
    config["dflash_config"] |= {
        "causal": True,
        "transfer_dim": _RANK,
        "message_dim": _RANK,
        "transition_top_k": _CANDIDATES,
    }
    return config | {"architectures": ["DSpineDraftModel"]}, tensors


def xpress(target: Any, known: Bigrams) -> tuple[Fields, Tensors]:
    """DFlash's layer, and a head that goes over its block again. That fixes the draft's length."""
    width, (config, tensors) = target.hidden_size, dflash(target, known)
    shapes = dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (_XPRESS_MLP, _RANK))
    shapes["mlp.down_proj"] = (_RANK, _XPRESS_MLP)
    shapes |= dict.fromkeys(("down_h", "down_g"), (_RANK, width))
    shapes |= dict.fromkeys(("w1", "w2"), (VOCABULARY, _RANK)) | {"in_proj": (_RANK, 3 * _RANK)}
    tensors |= {f"xpress_head.{name}.weight": faint(name, *shape) for name, shape in shapes.items()}
    tensors["xpress_head.mix.L"] = noise("mix", _RANK, _XPRESS_BLOCK, _XPRESS_BLOCK) / 10
    return config | {
        "architectures": ["Qwen3XPressModel"],
        "xpress_block_size": _XPRESS_BLOCK,
        "xpress_rank": _RANK,
        "xpress_mlp_hidden": _XPRESS_MLP,
        "xpress_topc": _CANDIDATES,
    }, tensors


MAKERS: dict[str, Callable[[Any, Bigrams], tuple[Fields, Tensors]]] = {
    maker.__name__: maker
    for maker in (draft_model, eagle3, dflash, dspark, dflash2, dspine, xpress)
}


def _layers(target: Any) -> int:
    return int(target.num_hidden_layers)


def _config(target: Any, model_type: str, architecture: str) -> Fields:
    width, heads = target.hidden_size, target.hidden_size // _HEAD
    return {
        "architectures": [architecture],
        "model_type": model_type,
        "dtype": "bfloat16",
        "vocab_size": VOCABULARY,
        "bos_token_id": END,
        "eos_token_id": END,
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": 1,
        "num_attention_heads": heads,
        "num_key_value_heads": heads,
        "head_dim": _HEAD,
        "max_position_embeddings": getattr(target, "max_position_embeddings", 2048),
        "rope_parameters": {"rope_type": "default", "rope_theta": _ROPE_THETA},
        "tie_word_embeddings": False,
    }


def _layer(seed: str, width: int) -> Tensors:
    """One that changes little, and the norm after it."""
    matrices = [f"{_ATTENTION}{part}_proj" for part in "qkvo"]
    matrices += [f"layers.0.mlp.{part}_proj" for part in ("gate", "up", "down")]
    norms = ("layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm")
    return {
        **{f"{name}.weight": faint(seed + name, width, width) for name in matrices},
        **{f"{name}.weight": torch.ones(width) for name in norms},
    }


def _rotated(places: int) -> Tensor:
    """One fixed vector, as RoPE turns it at that position."""
    angles = [places * _ROPE_THETA ** (-2 * pair / _HEAD) for pair in range(_HEAD // 2)]
    return torch.tensor([*map(math.cos, angles), *map(math.sin, angles)])
