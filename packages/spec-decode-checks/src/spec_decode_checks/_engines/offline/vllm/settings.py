"""The arguments and variables that `explore` varies. None may change what a request is answered."""

import math
from functools import partial
from typing import Any

from ...._model.settings import SPECULATIVE, Drawn, Setting
from ...._model.side import Identity
from ...emulation import emulated_gpus

_LONG = ("long-prompts", "prompt-logprobs", "late-arrivals", "one-token-prompts", "max-model-len")
_CACHE = ("prefix-cache", "recurrent-state", "preemption", "long-prompts", "prompt-logprobs")
_QUEUE = ("preemption", "late-arrivals", "aborts", "choices")
_DRAWS = ("constrained-sampling", "structured-output", "json-schema", "seeds", "parameter-pairs")
_BATCHES = ("logprobs", "one-token-prompts", "late-arrivals", "token-budget")
_CHATS = ("reasoning", "thinking-budget", "json-schema", "tool-calls")
_ADAPTERS, _IMAGES = ("lora",), ("images",)
_KERNELS = ("logprobs", "long-prompts", "late-arrivals", "prefix-cache", "prompt-logprobs")
_ON_TWO_GPUS = {"tensor_parallel_size": 2}
# With a small cache, blocks are evicted and must come back.
_OFFLOADING = {"kv_offloading_size": 0.05, "num_gpu_blocks_override": 48}

_SPLIT_CONTEXT = _ON_TWO_GPUS | {"decode_context_parallel_size": 2}
_SPLIT_EXPERTS = _ON_TWO_GPUS | {"enable_expert_parallel": True}

_of_the_candidate = partial(Setting, chance=0.04, checks=_KERNELS, instead={})


def _graphs(mode: str, *sizes: int) -> dict[str, Any]:
    return {"cudagraph_mode": mode, "cudagraph_capture_sizes": list(sizes)}


def _looks_up(engine: Identity) -> bool:
    return bool(engine.info.lookup_range)


def _has_a_drafter(engine: Identity) -> bool:
    return not _looks_up(engine)


def _is_recurrent(engine: Identity) -> bool:
    return "recurrent" in engine.capabilities.features


def _has_checkpoints(engine: Identity) -> bool:
    return _is_recurrent(engine) or bool(engine.capabilities.layout.sliding_window)


def _has_a_spare_gpu(engine: Identity) -> bool:
    """A real one may be somebody else's."""
    return emulated_gpus(engine.setup) > 1


def _has_a_driver(engine: Identity) -> bool:
    """For code that loads the vendor's runtime library itself."""
    return not emulated_gpus(engine.setup)


def _has_enough_gpus(engine: Identity, settings: Drawn) -> bool:
    ways = ("tensor", "pipeline", "prefill_context", "data")
    needed: int = math.prod(settings.get(f"{way}_parallel_size", 1) for way in ways)
    return needed <= emulated_gpus(engine.setup)


def _has_adapters(engine: Identity) -> bool:
    return "lora" in engine.capabilities.features


def _reads_images(engine: Identity) -> bool:
    return "images" in engine.capabilities.features


def _splits_adapters(engine: Identity) -> bool:
    return _has_adapters(engine) and _has_a_spare_gpu(engine)


def _splits_a_drafter(engine: Identity) -> bool:
    return _has_a_drafter(engine) and _has_a_spare_gpu(engine)


_GRAPHS = (
    *(_graphs("NONE") for _ in range(3)),
    _graphs("FULL_AND_PIECEWISE", 1, 2, 4, 8, 16),
    _graphs("FULL_AND_PIECEWISE", 3, 12, 36),
    _graphs("FULL_DECODE_ONLY", 4, 24, 72),
    _graphs("PIECEWISE", 2, 7, 30),
    _graphs("FULL", 8, 32),
)
_parallel = partial(
    _of_the_candidate, checks=_BATCHES, applies=_has_a_spare_gpu, fits=_has_enough_gpus
)
_OF_DRAFTS = {
    "num_speculative_tokens": Setting((1, 2, 4, 5, 8), 0.35, _BATCHES, overrides=True),
    "rejection_sample_method": Setting(("block",), 0.15, _DRAWS),
    "draft_sample_method": Setting(("probabilistic",), 0.3, _DRAWS, _has_a_drafter),
    "num_speculative_tokens_per_batch_size": Setting(
        ([[1, 2, 1], [3, 999, 0]], [[1, 1, 3], [2, 4, 2], [5, 999, 1]]), 0.1, _BATCHES
    ),
    "max_model_len": Setting((48, 100), 0.08, _LONG, _has_a_drafter),
    "enable_adaptive_verification": Setting((True,), 0.08, _BATCHES, _has_a_drafter),
    "prompt_lookup_max": Setting((1, 2, 6), 0.1, _BATCHES, _looks_up),
    "draft_temperature_scale": Setting(
        (0.4, 2.5),
        0.08,
        _DRAWS,
        _has_a_drafter,
        brings={f"{SPECULATIVE}draft_sample_method": "probabilistic"},
    ),
    "enforce_eager": Setting((True,), 0.05, _BATCHES, _has_a_drafter),
    "kv_cache_dtype": Setting(("fp8",), 0.04, _KERNELS, _has_a_drafter),
    "attention_backend": Setting(("TRITON_ATTN",), 0.04, _KERNELS, _has_a_drafter),
    "draft_lm_head_quantization": Setting(("fp8",), 0.03, _KERNELS, _has_a_drafter),
    "draft_tensor_parallel_size": _parallel((1,), applies=_splits_a_drafter, brings=_ON_TWO_GPUS),
    "use_local_argmax_reduction": _parallel(
        (True,), applies=_splits_a_drafter, brings=_ON_TWO_GPUS
    ),
}
_OF_PARALLELISM = {
    "tensor_parallel_size": _parallel((2,), chance=0.15),
    "pipeline_parallel_size": _parallel((2,), chance=0.25),
    "prefill_context_parallel_size": _parallel((2,)),
    "decode_context_parallel_size": _parallel((2,), brings=_ON_TWO_GPUS),
    "enable_expert_parallel": _parallel((True,), brings=_ON_TWO_GPUS),
    "expert_placement_strategy": _parallel(("round_robin",), chance=0.02, brings=_SPLIT_EXPERTS),
    "dcp_comm_backend": _parallel(("a2a",), chance=0.02, brings=_SPLIT_CONTEXT),
    "cp_kv_cache_interleave_size": _parallel((4, 16), chance=0.02, brings=_SPLIT_CONTEXT),
    "pp_microbatch_min_tokens": _parallel((1, 16), brings={"pipeline_parallel_size": 2}),
    "fully_sharded_loras": _parallel((True,), applies=_splits_adapters, brings=_ON_TWO_GPUS),
    "enable_batch_sharded_sampling": _parallel((True,), brings=_ON_TWO_GPUS),
}
_OF_KERNELS = {
    "attention_backend": _of_the_candidate(("TRITON_ATTN",), chance=0.1),
    "model_impl": _of_the_candidate(("vllm", "transformers")),
    "cpu_offload_gb": _of_the_candidate((0.001,), chance=0.02),
    "offload_group_size": _of_the_candidate((1, 2), chance=0.02),
    "enable_prompt_embeds": _of_the_candidate((True,)),
    "enable_trace_replay": _of_the_candidate((True,), checks=_DRAWS),
    "enable_return_routed_experts": _of_the_candidate((True,), chance=0.06, checks=_CACHE),
    "kv_sharing_fast_prefill": _of_the_candidate((True,), chance=0.02),
    "kv_offloading_size": _of_the_candidate(
        (0.05,), chance=0.06, checks=_CACHE, brings=_OFFLOADING
    ),
    "max_num_inflight_kv_loads": _of_the_candidate(
        (1, 2), chance=0.03, checks=_CACHE, brings=_OFFLOADING
    ),
    "VLLM_USE_BREAKABLE_CUDAGRAPH": _of_the_candidate(("1",), checks=_BATCHES),
    "VLLM_REPLICATE_EMBED": _parallel(("1",), chance=0.02, brings=_ON_TWO_GPUS),
    "use_replayssm": _of_the_candidate((True,), chance=0.06, checks=_CACHE, applies=_is_recurrent),
    "replayssm_buffer_len": _of_the_candidate(
        (4, 8, 32), checks=_CACHE, applies=_is_recurrent, brings={"use_replayssm": True}
    ),
    "VLLM_USE_SIMPLE_KV_OFFLOAD": _of_the_candidate(
        ("1",), checks=_CACHE, applies=_has_a_driver, brings=_OFFLOADING
    ),
    "VLLM_KV_CACHE_LAYOUT": _of_the_candidate(("NHD", "HND", "LHBNC", "BLHNC", "BLNHC", "BHLNC")),
    "VLLM_SSM_CONV_STATE_LAYOUT": _of_the_candidate(("DS", "SD"), applies=_is_recurrent),
    "VLLM_ENABLE_FLA_PACKED_RECURRENT_DECODE": _of_the_candidate(("0",), applies=_is_recurrent),
    "VLLM_BATCH_INVARIANT": _of_the_candidate(("1",), chance=0.02),
    "VLLM_USE_HW_AGNOSTIC": _of_the_candidate(("1",), chance=0.02),
}
SETTINGS = {
    # Always drawn, since the usual sizes take long to capture.
    "compilation_config": Setting(_GRAPHS, 1, _BATCHES, instead={"compilation_config": _GRAPHS[0]}),
    "max_num_seqs": Setting((1, 2, 3, 7), 0.1, _QUEUE),
    "max_num_batched_tokens": Setting((9, 16, 33, 64, 512, 2048), 0.25, _LONG),
    "max_model_len": Setting((96, 130, 256), 0.15, _LONG),
    "enable_chunked_prefill": Setting((False,), 0.06, _LONG),
    "long_prefill_token_threshold": Setting((2, 7, 16, 40), 0.12, _LONG),
    "long_prefill_token_threshold_adaptive": Setting((True,), 0.03, _LONG),
    "max_num_scheduled_tokens": Setting((8, 24), 0.08, _LONG),
    "max_num_active_seqs": Setting((1, 2), 0.04, _QUEUE),
    "scheduling_policy": Setting(("priority",), 0.2, _QUEUE),
    "scheduler_reserve_full_isl": Setting((False,), 0.08, _QUEUE),
    "prefill_schedule_interval": Setting((2, 3), 0.05, _QUEUE),
    "watermark": Setting((0.1, 0.5), 0.05, _QUEUE),
    "async_scheduling": Setting((False, False, True), 0.2, _QUEUE),
    "async_scheduling_depth": Setting((3,), 0.06, _QUEUE),
    "num_gpu_blocks_override": Setting((24, 48, 96), 0.12, _QUEUE),
    "enable_prefix_caching": Setting((False, True, True), 0.08, _CACHE),
    "block_size": Setting((16, 32, 64, 128), 0.15, _CACHE),
    "prefix_match_unit": Setting((4, 8, 16), 0.1, _CACHE, _has_checkpoints),
    "prefix_cache_retention_interval": Setting((None, 128), 0.06, _CACHE, _has_checkpoints),
    "cache_aware_admission_window": Setting(
        (4,), 0.05, _CACHE, brings={"cache_aware_admission_threshold": 0.0}
    ),
    "cache_aware_admission_threshold": Setting((0.0,), 0, _CACHE),
    "kv_cache_metrics": Setting((True,), 0.02, _CACHE),
    "enable_mfu_metrics": Setting((True,), 0.02, _BATCHES),
    "enable_logging_iteration_details": Setting((True,), 0.02, _BATCHES),
    "disable_chunked_mm_input": Setting((True,), 0.15, _IMAGES, _reads_images),
    "encoder_cache_size": Setting((1, 40), 0.15, _IMAGES, _reads_images),
    "mm_processor_cache_gb": Setting((0, 0.0001), 0.15, _IMAGES, _reads_images),
    "disable_hybrid_kv_cache_manager": Setting((True,), 0.03, _CACHE, _has_checkpoints),
    "enable_mamba_shared_prefix_checkpoint": Setting((True,), 0.12, _CACHE, _is_recurrent),
    "mamba_block_size": Setting((16, 48, 128), 0.06, _CACHE, _is_recurrent),
    "structured_outputs_config": Setting(
        ({"backend": "guidance"}, {"backend": "outlines"}, {"backend": "xgrammar"}), 0.25, _DRAWS
    ),
    "use_fp64_gumbel": Setting((True,), 0.05, _DRAWS),
    "reasoning_parser": Setting(("qwen3", "deepseek_r1"), 0.15, _CHATS),
    "max_loras": Setting((1, 3), 0.2, _ADAPTERS, _has_adapters, overrides=True),
    "max_cpu_loras": Setting((3,), 0.04, _ADAPTERS, _has_adapters),
    "specialize_active_lora": Setting((True,), 0.2, _ADAPTERS, _has_adapters),
    "max_lora_rank": Setting((64, 128), 0.08, _ADAPTERS, _has_adapters, instead={}),
    "lora_split_k_reduction": Setting(("kernel",), 0.06, _ADAPTERS, _has_adapters, instead={}),
    "enable_lora_embedding_modules": Setting((True,), 0.06, _ADAPTERS, _has_adapters),
    **_OF_PARALLELISM,
    **_OF_KERNELS,
    **{SPECULATIVE + name: row for name, row in _OF_DRAFTS.items()},
}
