"""Settings that would crash, or would quietly mean something else, are refused at boot."""

from typing import Any

import torch
import triton
from vllm import envs

from .._errors import unsupported

_TRITON_BACKEND = "TRITON_ATTN"


def check_config(config: Any) -> None:
    parallel, model = config.parallel_config, config.model_config
    for name in ("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size"):
        if getattr(parallel, name) > 1:
            raise unsupported(f"{name}={getattr(parallel, name)}", "set it to 1")
    if (cache_dtype := config.cache_config.cache_dtype) not in ("auto", "float16", "bfloat16"):
        raise unsupported(f"kv_cache_dtype={cache_dtype!r}", "leave it at 'auto'")
    if envs.VLLM_BATCH_INVARIANT:
        raise unsupported(
            "VLLM_BATCH_INVARIANT=1, which replaces a GPU's matrix kernels",
            "unset it, and pass max_num_seqs=1",
        )
    if model is None:
        return
    if not getattr(config, "use_v2_model_runner", True):
        raise unsupported("the V1 model runner", "unset VLLM_USE_V2_MODEL_RUNNER")
    if model.enable_sleep_mode:
        raise unsupported("sleep mode", "leave enable_sleep_mode off")
    _check_model(model)
    if (draft := getattr(config.speculative_config, "draft_model_config", None)) is not None:
        _check_model(draft)


def _check_model(model: Any) -> None:
    if model.quantization:
        raise unsupported(f"quantization={model.quantization!r}", "use an unquantized model")
    if model.is_moe:
        raise unsupported(f"the mixture of experts in {model.architecture}", "use a dense model")
    if model.is_hybrid or model.is_attention_free or model.has_inner_state:
        raise unsupported(
            f"the recurrent layers of {model.architecture}", "use a model with attention only"
        )
    if triton.knobs.runtime.interpret and model.dtype == torch.bfloat16:
        raise unsupported(
            "bfloat16 with TRITON_INTERPRET=1, which does its arithmetic on the bits",
            "pass dtype='float32', or unset the variable",
        )


def check_attention(selected: Any, needs: Any) -> None:
    if needs.use_mla or needs.use_sparse:
        raise unsupported("MLA or sparse attention", "use a model with plain attention")
    if selected is not None and selected.name != _TRITON_BACKEND:
        raise unsupported(
            f"the attention backend {selected.name}", f"choose {_TRITON_BACKEND}, or none"
        )
