"""The `LLM` arguments that `explore` varies. None may change what a request is answered."""

from typing import Any

from ...._model.settings import SPECULATIVE, Setting
from ...._model.side import Identity

_LONG = ("long-prompts", "prompt-logprobs", "late-arrivals", "one-token-prompts")
_CACHE = ("prefix-cache", "recurrent-state", "preemption", "long-prompts")
_QUEUE = ("preemption", "late-arrivals", "aborts", "choices")
_GRAMMARS = ("structured-output", "json-schema", "constrained-sampling", "parameter-pairs")
_DRAWS = ("constrained-sampling", "sampling", "seeds", "parameter-pairs")
_BATCHES = ("logprobs", "one-token-prompts", "late-arrivals", "token-budget")


def _graphs(mode: str, *sizes: int) -> dict[str, Any]:
    return {"cudagraph_mode": mode, "cudagraph_capture_sizes": list(sizes)}


def _looks_up(engine: Identity) -> bool:
    return bool(engine.info.lookup_range)


def _has_a_drafter(engine: Identity) -> bool:
    return not _looks_up(engine)


def _is_recurrent(engine: Identity) -> bool:
    return "recurrent" in engine.capabilities.features


def _has_adapters(engine: Identity) -> bool:
    return "lora" in engine.capabilities.features


_GRAPHS = (
    *(_graphs("NONE") for _ in range(3)),
    _graphs("FULL_AND_PIECEWISE", 1, 2, 4, 8, 16),
    _graphs("FULL_AND_PIECEWISE", 3, 12, 36),
    _graphs("FULL_DECODE_ONLY", 4, 24, 72),
    _graphs("PIECEWISE", 2, 7, 30),
    _graphs("FULL", 8, 32),
)
_OF_DRAFTS = {
    "num_speculative_tokens": Setting((1, 2, 4, 5, 8), 0.4, overrides=True),
    "rejection_sample_method": Setting(("block",), 0.25, _DRAWS),
    "draft_sample_method": Setting(("probabilistic",), 0.35, _DRAWS, _has_a_drafter),
    "num_speculative_tokens_per_batch_size": Setting(
        ([[1, 2, 1], [3, 999, 0]], [[1, 1, 3], [2, 4, 2], [5, 999, 1]]), 0.12, _BATCHES
    ),
    "max_model_len": Setting((48, 100), 0.1, _LONG, _has_a_drafter),
    "enable_adaptive_verification": Setting((True,), 0.08, _BATCHES, _has_a_drafter),
    "prompt_lookup_max": Setting((1, 2, 6), 0.15, (), _looks_up),
}
SETTINGS = {
    # Always drawn, since the usual sizes take long to capture.
    "compilation_config": Setting(_GRAPHS, 1, _BATCHES),
    "max_num_batched_tokens": Setting((9, 16, 33, 64, 512, 2048), 0.35, _LONG),
    "max_num_seqs": Setting((1, 2, 3, 7), 0.2, _QUEUE),
    "max_model_len": Setting((96, 130, 256), 0.25, ("max-model-len", "long-outputs")),
    "enable_chunked_prefill": Setting((False,), 0.08, _LONG),
    "long_prefill_token_threshold": Setting((2, 7, 16, 40), 0.2, _LONG),
    "max_num_scheduled_tokens": Setting((8, 24), 0.06, _LONG),
    "max_num_active_seqs": Setting((1, 2), 0.05, _QUEUE),
    "scheduling_policy": Setting(("priority",), 0.25, _QUEUE),
    "scheduler_reserve_full_isl": Setting((False,), 0.1, _QUEUE),
    "async_scheduling": Setting((False, False, True), 0.3, _QUEUE),
    "enable_prefix_caching": Setting((False, True), 0.15, _CACHE),
    "block_size": Setting((16, 32, 64, 128), 0.2, _CACHE),
    "prefix_match_unit": Setting((4, 8), 0.1, _CACHE),
    "num_gpu_blocks_override": Setting((24, 48, 96), 0.15, _QUEUE),
    "disable_hybrid_kv_cache_manager": Setting((True,), 0.04, _CACHE),
    "enable_mamba_shared_prefix_checkpoint": Setting((True,), 0.15, _CACHE, _is_recurrent),
    "attention_backend": Setting(("TRITON_ATTN",), 0.15, _LONG),
    "structured_outputs_config": Setting(
        ({"backend": "guidance"}, {"backend": "outlines"}, {"backend": "xgrammar"}), 0.35, _GRAMMARS
    ),
    "reasoning_parser": Setting(("qwen3", "deepseek_r1"), 0.25, ("reasoning", "thinking-budget")),
    "max_loras": Setting((1, 3), 0.3, ("lora",), _has_adapters, overrides=True),
    **{SPECULATIVE + name: row for name, row in _OF_DRAFTS.items()},
}
