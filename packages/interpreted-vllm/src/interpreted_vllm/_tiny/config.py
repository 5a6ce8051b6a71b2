"""Shrink a config by its fields' names. What is not named here stays as the real model has it."""

from typing import Any

from .errors import TwinError
from .tokenizer import END, VOCABULARY

Fields = dict[str, Any]

HIDDEN, _HEADS, _HEAD, _CONTEXT = 128, 4, 32, 1024
_LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
_QUERY_HEADS = ("num_attention_heads", "n_head", "n_heads")
# The fields that take each size, where the real model has a number there.
_SIZES = {
    VOCABULARY: "vocab_size vocab_size_per_layer_input",
    HIDDEN: "hidden_size n_embd d_model word_embed_proj_dim intermediate_size ffn_dim n_inner "
    "ffn_hidden_size intermediate_size_mlp first_dense_intermediate_size shared_intermediate_size "
    "moe_intermediate_size shared_expert_intermediate_size shared_experts_intermediate_size "
    "moe_shared_expert_intermediate_size q_lora_rank",
    _HEAD: "head_dim query_pre_attn_scalar linear_key_head_dim linear_value_head_dim "
    "mamba_d_head mamba_head_dim",
    _HEADS: " ".join(_QUERY_HEADS) + " linear_num_value_heads",
    2: "linear_num_key_heads",
    2 * HIDDEN // _HEAD: "mamba_n_heads mamba_num_heads num_heads",
    # vLLM's kernels for MLA want this and `qk_rope_head_dim` to add up to 320, 512 or 576.
    256: "kv_lora_rank mamba_d_ssm",
}
# Those that are lowered to it. Windows and chunks are short, so that a prompt crosses them.
_LIMITS = {
    _CONTEXT: "max_position_embeddings n_positions max_seq_len model_max_length",
    32: "sliding_window attention_chunk_size chunk_size mamba_chunk_size",
    16: "mamba_d_state ssm_state_size state_size rotary_dim",
    8: "num_experts num_local_experts n_routed_experts moe_num_experts",
    2: "num_experts_per_tok num_experts_per_token moe_k n_group n_groups mamba_n_groups",
    1: "topk_group",
}
_LISTS_OF_LAYERS = ("full_attn_idxs", "attn_layer_indices", "moe_layers", "mlp_only_layers")
_FIRST_OF_A_KIND = ("first_k_dense_replace", "num_dense_layers", "attn_layer_offset")


def shrunk(real: Fields) -> Fields:
    if real.get("quantization_config"):
        raise TwinError("cannot shrink the field quantization_config: give an unquantized model")
    twin = real | dict(_given(_SIZES, real))
    twin |= {name: min(size, real[name]) for name, size in _given(_LIMITS, real)}
    tokens: Fields = {name: None for name in real if name.endswith("_token_id")}
    tokens |= {name: END for name in ("bos_token_id", "pad_token_id") if real.get(name) is not None}
    return twin | tokens | {"eos_token_id": END} | _heads(real) | _layers(real) | _rope(real, twin)


def _given(table: dict[int, str], real: Fields) -> list[tuple[str, int]]:
    return [
        (n, size) for size, names in table.items() for n in names.split() if _is_size(real.get(n))
    ]


def _is_size(value: object) -> bool:
    return type(value) is int and value > 0


def _heads(real: Fields) -> Fields:
    """Multi-head, multi-query, grouped and latent attention each stay what they are."""
    found: Fields = {}
    queries = next((real[name] for name in _QUERY_HEADS if name in real), None)
    for name in ("num_key_value_heads", "num_kv_heads"):
        if _is_size(real.get(name)):
            found[name] = _HEADS if real[name] == queries else min(real[name], 2)
    if real.get("kv_lora_rank") and "head_dim" in real:  # its kernels know only the real sizes
        found["head_dim"] = real["head_dim"]
    return found


def _layers(real: Fields) -> Fields:
    """The first layers, up to where every kind of them has come."""
    name = next((name for name in _LAYERS if _is_size(real.get(name))), None)
    lengths = [len(real[each]) for each in ("layer_types", "layers_block_type") if real.get(each)]
    if not (count := real[name] if name else next(iter(lengths), 0)):
        raise TwinError("cannot tell the number of layers: the config has no num_hidden_layers")
    numbered = {n: real[n] for n in _LISTS_OF_LAYERS if real.get(n)}
    by_layer = {
        field: values
        for field, values in real.items()
        if isinstance(values, list) and len(values) == count > 2 and field not in numbered
    }
    firsts = [values.index(value) for values in by_layer.values() for value in values]
    firsts += [*map(min, numbered.values()), *(real.get(n) or 0 for n in _FIRST_OF_A_KIND)]
    kept = min(max(1, *firsts) + 1, count)
    return {
        **({name: kept} if name else {}),
        **{field: values[:kept] for field, values in by_layer.items()},
        **{field: [n for n in numbers if n < kept] for field, numbers in numbered.items()},
    }


def _rope(real: Fields, twin: Fields) -> Fields:
    if not (rope := dict(real.get("rope_parameters") or {})):
        return {}
    pairs = int(_HEAD * rope.get("partial_rotary_factor", 1)) // 2
    if "mrope_section" in rope:
        rope["mrope_section"] = [pairs - 2 * (pairs // 3), pairs // 3, pairs // 3]
    if "original_max_position_embeddings" in rope:
        rope["original_max_position_embeddings"] = twin["max_position_embeddings"] // 2
        rope |= {"factor": 2.0} if "factor" in rope else {}
    rope |= {name: rope[name][:pairs] for name in ("short_factor", "long_factor") if name in rope}
    beside = {name: rope[name] for name in real.keys() & rope.keys() if name.startswith("original")}
    return {"rope_parameters": rope, **beside}
