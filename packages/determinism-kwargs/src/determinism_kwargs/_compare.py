"""Name the differences between two engines that can change their numbers."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from ._merge import NESTED_SPELLINGS, member, plain
from ._profile import Profile

_WEIGHTS = "other weights, or another precision"
_CHUNKS = "prompts are cut into other prefill chunks"
_BATCHES = "requests meet in other batches"
_KERNELS = "other kernels run"
_SHARDS = "sums are split differently over devices"

# Each engine argument that can change numerics: the part of VllmConfig that holds its resolved
# value, and how it does so.
_ARGUMENTS = {
    "model": ("model_config", _WEIGHTS),
    "revision": ("model_config", _WEIGHTS),
    "dtype": ("model_config", _WEIGHTS),
    "quantization": ("model_config", _WEIGHTS),
    "hf_overrides": ("model_config", "the model is configured differently"),
    "model_impl": ("model_config", _KERNELS),
    "enforce_eager": ("model_config", "compiled graphs fuse operations and pad batches"),
    "disable_cascade_attn": ("model_config", _KERNELS),
    "disable_sliding_window": ("model_config", "attention spans other tokens"),
    "max_model_len": ("model_config", "kernel splits and RoPE scaling can depend on it"),
    "logprobs_mode": ("model_config", "logprobs are taken at another stage of sampling"),
    "seed": ("model_config", "sampling draws other random numbers"),
    "max_num_batched_tokens": ("scheduler_config", _CHUNKS),
    "max_num_scheduled_tokens": ("scheduler_config", _CHUNKS),
    "enable_chunked_prefill": ("scheduler_config", _CHUNKS),
    "long_prefill_token_threshold": ("scheduler_config", _CHUNKS),
    "max_num_seqs": ("scheduler_config", _BATCHES),
    "max_num_active_seqs": ("scheduler_config", _BATCHES),
    "async_scheduling": ("scheduler_config", _BATCHES),
    "enable_prefix_caching": ("cache_config", "a cache hit shortens the prefill"),
    "block_size": ("cache_config", "attention tiles and cache hits fall elsewhere"),
    "kv_cache_dtype": ("cache_config", "keys and values are stored in another precision"),
    "mamba_cache_dtype": ("cache_config", "state is stored in another precision"),
    "mamba_ssm_cache_dtype": ("cache_config", "state is stored in another precision"),
    "tensor_parallel_size": ("parallel_config", _SHARDS),
    "pipeline_parallel_size": ("parallel_config", _BATCHES),
    "data_parallel_size": ("parallel_config", _BATCHES),
    "decode_context_parallel_size": ("parallel_config", _SHARDS),
    "prefill_context_parallel_size": ("parallel_config", _SHARDS),
    "enable_expert_parallel": ("parallel_config", _SHARDS),
    "disable_custom_all_reduce": ("parallel_config", _SHARDS),
    "attention_backend": ("attention_config", _KERNELS),
    "enable_flashinfer_autotune": ("kernel_config", _KERNELS),
    "moe_backend": ("kernel_config", _KERNELS),
    "linear_backend": ("kernel_config", _KERNELS),
    "ir_op_priority": ("kernel_config", _KERNELS),
    "optimization_level": ("", _KERNELS),
}
_RESOLVED_NAMES = {"kv_cache_dtype": "cache_dtype", "attention_backend": "backend"}

# Arguments that are configs themselves: the fields that count once vLLM has resolved them. The
# rest, such as cache folders and timers, differ between any two live engines.
_CONFIGS = {
    "attention_config": (("flash_attn_version",), _KERNELS),
    "kernel_config": ((), _KERNELS),
    "compilation_config": (
        (
            *("mode", "backend", "custom_ops", "cudagraph_mode", "cudagraph_capture_sizes"),
            "inductor_compile_config.deterministic",
        ),
        "operations are fused, or batches padded, differently",
    ),
    "speculative_config": (
        ("method", "model", "num_speculative_tokens", "rejection_sample_method"),
        "verification runs several tokens of a request in one step",
    ),
}
_RESOLVED_PATHS = {
    name: f"{part}.{_RESOLVED_NAMES.get(name, name)}".lstrip(".")
    for name, (part, _) in _ARGUMENTS.items()
} | {f"{name}.{f}": f"{name}.{f}" for name, (fields, _) in _CONFIGS.items() for f in fields}


@dataclass(frozen=True)
class Difference:
    """One setting in which two engines differ. None stands for a value left to vLLM."""

    name: str
    left: Any
    right: Any
    effect: str

    def __str__(self) -> str:
        return f"{self.name}: {self.left!r} against {self.right!r} ({self.effect})"


def numeric_differences(left: Any, right: Any, *, ignore: Collection[str] = ()) -> list[Difference]:
    """List what differs between two engines and can change their logprobs.

    Pass two sets of settings (keyword arguments, `EngineArgs` or `Profile`), or two live engines
    (`LLM`, `AsyncLLM` or `VllmConfig`), whose resolved values also show unequal defaults.
    `ignore` names what is meant to differ, such as "speculative_config".
    """
    ignored = {ignore} if isinstance(ignore, str) else set(ignore)
    configs = _vllm_config(left), _vllm_config(right)
    if (configs[0] is None) != (configs[1] is None):
        raise TypeError(
            f"Cannot compare a {type(left).__name__} with a {type(right).__name__}: only one has "
            "its defaults resolved. Pass two live engines, or two sets of settings."
        )
    ours, theirs = map(_requested, (left, right)) if configs[0] is None else map(_resolved, configs)
    return [
        Difference(name, ours.get(name), theirs.get(name), _effect(name))
        for name in {**ours, **theirs}
        if ours.get(name) != theirs.get(name) and not ignored & {name, name.partition(".")[0]}
    ]


def _effect(name: str) -> str:
    known = _ARGUMENTS.get(name) or _CONFIGS.get(name.partition(".")[0])
    return known[1] if known else "a profile sets it for determinism"


def _vllm_config(engine: Any) -> Any:
    engine = getattr(engine, "llm_engine", engine)
    config = getattr(engine, "vllm_config", engine)
    return config if hasattr(config, "scheduler_config") else None


def _resolved(vllm_config: Any) -> dict[str, Any]:
    return {name: _follow(vllm_config, path) for name, path in _RESOLVED_PATHS.items()}


def _requested(settings: Any) -> dict[str, Any]:
    values: dict[str, Any] = {}
    if isinstance(settings, Profile):
        values |= {s.name: s.value for s in settings.settings if s.name not in _CONFIGS}
        settings = settings.kwargs
    elif not isinstance(settings, Mapping) and not hasattr(settings, "create_engine_config"):
        raise TypeError(
            f"Cannot compare {settings!r}. Pass keyword arguments, EngineArgs, a Profile, "
            "a live engine or its VllmConfig."
        )
    values |= {name: _follow(settings, name) for name in _ARGUMENTS}
    for name, (fields, _) in _CONFIGS.items():
        config = member(settings, name)
        if config is None or isinstance(config, Mapping | int | str):
            values |= _flatten(name, config)
        else:
            values |= {f"{name}.{field}": _follow(config, field) for field in fields}
    for name, (config, field) in NESTED_SPELLINGS.items():
        values.pop(f"{config}.{field}", None)
        if values[name] is None:
            values[name] = _follow(settings, f"{config}.{field}")
    return values


def _flatten(path: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        return {path: plain(value)}
    return {
        k: v for key, inner in value.items() for k, v in _flatten(f"{path}.{key}", inner).items()
    }


def _follow(config: Any, path: str) -> Any:
    for name in path.split("."):
        config = member(config, name)
    is_dtype = type(config).__module__ == "torch"
    return str(config).removeprefix("torch.") if is_dtype else plain(config)
