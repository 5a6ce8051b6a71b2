"""Where a published model is not what transformers writes from its type's defaults."""

from typing import Any

_DEEPSEEK = {"topk_method": "noaux_tc", "scoring_func": "sigmoid"}
_LFM = {"layer_types": ["conv", "conv", "full_attention", "conv"] * 8}
_ONE_GROUP = {"n_group": 1, "topk_group": 1}

# Fields that vLLM reads, or that give the type its kinds of layer.
LACKING: dict[str, dict[str, Any]] = {
    "afmoe": _ONE_GROUP | {"score_func": "sigmoid", "route_norm": True},
    "bamba": {"attn_layer_indices": [3]},
    "deepseek_v2": _ONE_GROUP | {"num_experts_per_tok": 6},
    "deepseek_v3": _DEEPSEEK,
    "deepseek_v32": _DEEPSEEK,
    "deepseek_v4": {"topk_method": "noaux_tc"},
    "glm4_moe": {"head_dim": 128},
    "glm4_moe_lite": _DEEPSEEK | {"first_k_dense_replace": 1, "num_nextn_predict_layers": 1},
    "glm_moe_dsa": _DEEPSEEK,
    "granitemoehybrid": {"layer_types": ["mamba", "mamba", "mamba", "attention"] * 8},
    "hy_v3": {
        "expert_hidden_dim": 1536,
        "first_k_dense_replace": 1,
        "qk_norm": True,
        "route_norm": True,
    },
    "kimi_linear": {
        "first_k_dense_replace": 1,
        "mla_use_nope": True,
        "linear_attn_config": {
            "full_attn_layers": [*range(4, 27, 4), 27],
            "kda_layers": [n for n in range(1, 27) if n % 4],
            "head_dim": 128,
            "num_heads": 32,
            "short_conv_kernel_size": 4,
        },
    },
    "lfm2": _LFM | {"block_dim": 2560, "conv_dim": 2560},
    "lfm2_moe": _LFM,
    "llama": {"num_key_value_heads": 8},
    "longcat_flash": {
        "mla_scale_q_lora": True,
        "mla_scale_kv_lora": True,
        "zero_expert_type": "identity",
    },
    "mimo_v2_flash": {
        "add_swa_attention_sink_bias": True,
        "hybrid_layer_pattern": [int(n > 0 and n % 6 != 5) for n in range(48)],
        "layernorm_epsilon": 1e-5,
        "moe_layer_freq": [0] + [1] * 47,
        "partial_rotary_factor": 0.334,
        "rope_theta": 5e6,
        "sliding_window_size": 128,
        "swa_head_dim": 192,
        "swa_num_attention_heads": 64,
        "swa_num_key_value_heads": 8,
        "swa_rope_theta": 1e4,
        "swa_v_head_dim": 128,
    },
    "minimax_m2": {"rotary_dim": 64, "scoring_func": "sigmoid", "use_routing_bias": True},
    "nemotron": {"num_key_value_heads": 8},
    "qwen4_exp_text": {
        "indexer_budget": 2048,
        "indexer_compress_ratio": 4,
        "indexer_head_dim": 128,
        "indexer_kv_heads": 1,
        "indexer_n_heads": 4,
        "output_gate_type": "sigmoid",
        "partial_rotary_factor": 0.25,
    },
}

# Tensors that it saves under names which no published checkpoint has. It reads both.
RENAMED: dict[str, dict[str, Any]] = {
    "deepseek_v4": {
        r"^model\.": "",
        "^embed_tokens": "embed",
        r"^hc_head\.hc": "hc_head",
        r"\.attn\.norm": ".attn.kv_norm",
    },
    "dory": {  # attention and the MLP are each a layer
        r"(\d+)\.self_attn": lambda found: f"{2 * int(found[1])}.mixer",
        r"(\d+)\.lambda_1": lambda found: f"{2 * int(found[1])}.attn_alpha",
        r"(\d+)\.mlp\b": lambda found: f"{2 * int(found[1]) + 1}.mixer",
        r"(\d+)\.lambda_2": lambda found: f"{2 * int(found[1]) + 1}.mlp_alpha",
    },
    "kimi_linear": {r"block_sparse_moe\.(?=(gate|up|down)_proj)": "mlp."},
    "olmo_hybrid": {
        "attention_layer_norm": "input_layernorm",
        "feedforward_layer_norm": "post_attention_layernorm",
    },
}

# vLLM has no kernel for the usual sizes of a twin.
FOR_ITS_KERNELS = {
    "deepseek_v4": {"head_dim": 512, "o_groups": 1, "o_lora_rank": 128},
    "ergo": {"head_dim": 64, "num_attention_heads": 2, "num_key_value_heads": 1},
    "longcat_flash": {"hidden_size": 256},
}
