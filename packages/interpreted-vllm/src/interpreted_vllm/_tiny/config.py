"""Shrink a config by its fields' names. What is not named here stays as the real model has it."""

from typing import Any

from .layers import Fields, first_layers, is_size
from .published import FOR_ITS_KERNELS
from .tokenizer import END, VOCABULARY

HIDDEN, _HEADS, _HEAD, _CONTEXT = 128, 4, 32, 1024
_QUERY_HEADS = ("num_attention_heads", "n_head", "n_heads")
_HEAD_SIZES = "head_dim swa_head_dim linear_head_dim linear_key_head_dim linear_value_head_dim"
# The fields that take each size, where the real model has a number there, or one for each layer.
_SIZES = {
    VOCABULARY: "vocab_size vocab_size_per_layer_input unpadded_vocab_size",
    HIDDEN: "hidden_size n_embd d_model word_embed_proj_dim intermediate_size ffn_dim n_inner "
    "intermediate_size_mlp first_dense_intermediate_size shared_intermediate_size block_dim "
    "moe_intermediate_size shared_expert_intermediate_size shared_experts_intermediate_size "
    "moe_shared_expert_intermediate_size expert_ffn_hidden_size expert_hidden_dim "
    "q_lora_rank conv_dim",
    4 * HIDDEN: "ffn_hidden_size",
    _HEAD: f"{_HEAD_SIZES} query_pre_attn_scalar mamba_d_head mamba_head_dim",
    _HEADS: " ".join(_QUERY_HEADS) + " linear_num_value_heads linear_num_heads "
    "swa_num_attention_heads num_attention_heads_per_layer",
    2 * HIDDEN // _HEAD: "mamba_n_heads mamba_num_heads num_heads",
    # vLLM's kernels for MLA want this and `qk_rope_head_dim` to add up to 320, 512 or 576.
    256: "kv_lora_rank mamba_d_ssm",
}
# Those that are lowered to it. Windows and chunks are short, so that a prompt crosses them.
_LIMITS = {
    _CONTEXT: "max_position_embeddings n_positions max_seq_len model_max_length",
    32: "sliding_window sliding_window_size attention_chunk_size chunk_size mamba_chunk_size "
    "hidden_size_per_layer_input",
    16: "mamba_d_state ssm_state_size state_size rotary_dim",
    8: "num_experts num_local_experts n_routed_experts moe_num_experts",
    4: "zero_expert_num swa_num_key_value_heads",
    2: "num_experts_per_tok num_experts_per_token moe_k moe_topk top_k_experts n_group n_groups "
    "mamba_n_groups",
    1: "topk_group",
}
# A config works these out from the others, unless it is given them.
_DERIVED = ("attention_hidden_size", "attention_head_dim", "mamba_headdim", "hybrid_layer_ids")


def shrunk(real: Fields, has_blocks: bool = False) -> Fields:
    twin = {name: value for name, value in real.items() if name not in _DERIVED}
    twin |= first_layers(real)
    twin |= _sized(twin)
    if has_blocks:  # vLLM wants a quantized projection to be whole blocks of 128 rows
        twin |= {name: 2 * _HEAD for name in _HEAD_SIZES.split() if name in {*twin, "head_dim"}}
    twin |= {name: None for name in real if name.endswith("_token_id")}
    twin |= {name: END for name in ("bos_token_id", "pad_token_id") if real.get(name) is not None}
    twin |= {"eos_token_id": END} | _heads(real, twin)
    twin |= FOR_ITS_KERNELS.get(real["model_type"], {})
    return twin | _rope(real, twin)


def _sized(real: Fields) -> Fields:
    found: dict[str, Any] = {}
    for size, names in _SIZES.items():
        for name in real.keys() & names.split():
            if is_size(real[name]):
                found[name] = size
            elif isinstance(real[name], list):
                found[name] = [size] * len(real[name])
    for size, names in _LIMITS.items():
        found |= {n: min(size, real[n]) for n in names.split() if is_size(real.get(n))}
    return found


def _heads(real: Fields, twin: Fields) -> Fields:
    """Multi-head, multi-query, grouped and latent attention each stay what they are."""
    found: Fields = {}
    queries = next((real[name] for name in _QUERY_HEADS if name in real), None)
    for name in ("num_key_value_heads", "num_kv_heads"):
        if is_size(real.get(name)):
            found[name] = _HEADS if real[name] == queries else min(real[name], 2)
    if is_size(keys := real.get("linear_num_key_heads")):
        found["linear_num_key_heads"] = _HEADS if keys == real["linear_num_value_heads"] else 2
    if real.get("kv_lora_rank"):  # its kernels know only the real sizes
        found |= {name: real[name] for name in real.keys() & {"head_dim"}}
    elif real.get("v_head_dim"):  # values that are narrower than keys
        found |= dict.fromkeys(real.keys() & {"v_head_dim", "swa_v_head_dim"}, _HEAD // 2)
    if linear := twin.get("linear_attn_config"):
        found["linear_attn_config"] = linear | {"head_dim": _HEAD, "num_heads": _HEADS}
    if layers := twin.get("per_layer_config"):  # these have larger heads, and may have fewer
        own = {"head_dim": 2 * _HEAD, "num_key_value_heads": 1}
        found["per_layer_config"] = {
            number: {name: own.get(name, value) for name, value in layer.items()}
            for number, layer in layers.items()
        }
    return found


def _rope(real: Fields, twin: Fields) -> Fields:
    if not (rope := dict(real.get("rope_parameters") or {})):
        return {}
    pairs = int((twin.get("head_dim") or _HEAD) * rope.get("partial_rotary_factor", 1)) // 2
    if "mrope_section" in rope:
        rope["mrope_section"] = [pairs - 2 * (pairs // 3), pairs // 3, pairs // 3]
    if "original_max_position_embeddings" in rope:
        rope["original_max_position_embeddings"] = twin["max_position_embeddings"] // 2
        rope |= {"factor": 2.0} if "factor" in rope else {}
    rope |= {name: rope[name][:pairs] for name in ("short_factor", "long_factor") if name in rope}
    beside = {name: rope[name] for name in real.keys() & rope.keys() if name.startswith("original")}
    return {"rope_parameters": rope, **beside}
