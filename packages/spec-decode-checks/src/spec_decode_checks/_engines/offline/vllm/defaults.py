"""The `LLM` arguments that a run gives where the user does not."""

import dataclasses
import inspect
from typing import Any

from .internals import WorkerExtension

EXTENSION = f"{WorkerExtension.__module__}.{WorkerExtension.__qualname__}"
# Tight on purpose: verification tokens overflow it, and long prompts are prefilled in chunks.
_TOKEN_BUDGET = 128
_MAX_SEQUENCES = 64
_LONGEST_THAT_FITS = -1
_CACHED_TOKENS, _BLOCK_SIZE, _FITS_ANY_GPU = 2**18, 16, 2**29
_SIZING_THE_CACHE = {"num_gpu_blocks_override", "kv_cache_memory_bytes", "gpu_memory_utilization"}


def with_defaults(
    model: str, speculative_config: dict[str, Any] | None, given: dict[str, Any]
) -> dict[str, Any]:
    from vllm import EngineArgs
    from vllm.config import ModelConfig

    # With adapters, vLLM wants room in one step to verify every sequence.
    each = 1
    if given.get("enable_lora") and speculative_config:
        each += _draft_length(model, speculative_config, given)
    fitting = (given.get("max_num_batched_tokens") or _TOKEN_BUDGET) // each
    sequences = given.get("max_num_seqs") or min(_MAX_SEQUENCES, max(fitting, 1))
    kwargs = {
        "max_num_seqs": sequences,
        "max_model_len": _LONGEST_THAT_FITS,
        "worker_extension_cls": EXTENSION,
        "disable_log_stats": False,  # they count preemptions
        **given,
    }
    known = inspect.signature(ModelConfig).parameters
    own = ModelConfig(model, **{name: given[name] for name in given.keys() & known})
    # vLLM refuses a budget that is smaller than an input which it may not cut into chunks.
    whole_images = own.is_multimodal_model and (
        own.is_mm_prefix_lm or own.is_encoder_decoder or given.get("disable_chunked_mm_input")
    )
    if given.get("enable_chunked_prefill") is not False and not whole_images:
        kwargs.setdefault("max_num_batched_tokens", max(_TOKEN_BUDGET, sequences * each))
    kwargs |= _small_cache(own, kwargs)
    if speculative_config is not None:
        kwargs["speculative_config"] = speculative_config
        if any(f.name == "per_request_spec_decode_metrics" for f in dataclasses.fields(EngineArgs)):
            kwargs["per_request_spec_decode_metrics"] = "detailed"
    # Each request names its own mode.
    return {**kwargs, "logprobs_mode": "raw_logprobs"}


def _small_cache(model: Any, kwargs: dict[str, Any]) -> dict[str, int]:
    """A tiny model would get millions of blocks, and making them is much of a boot."""
    if model.is_hybrid or model.is_attention_free or kwargs.keys() & _SIZING_THE_CACHE:
        return {}
    tokens = max(_CACHED_TOKENS, 4 * kwargs["max_num_seqs"] * model.max_model_len)
    heads = model.get_total_num_hidden_layers() * model.get_total_num_kv_heads()
    if tokens * 2 * heads * model.get_head_size() * model.dtype.itemsize > _FITS_ANY_GPU:
        return {}
    return {"num_gpu_blocks_override": tokens // (kwargs.get("block_size") or _BLOCK_SIZE)}


def _draft_length(model: str, speculative_config: dict[str, Any], given: dict[str, Any]) -> int:
    """A drafter's checkpoint may bring its own."""
    from vllm import EngineArgs

    if length := speculative_config.get("num_speculative_tokens"):
        return int(length)
    names = {field.name for field in dataclasses.fields(EngineArgs)} & given.keys()
    plain = {name: given[name] for name in names if "lora" not in name}
    arguments = EngineArgs(model=model, speculative_config=dict(speculative_config), **plain)
    return int(arguments.create_engine_config().speculative_config.num_speculative_tokens)
