"""The environment and arguments with which this repository boots vLLM."""

from typing import Any

ENGINE_ENV = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    # Several engines share the cores under xdist: none may pin its threads.
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    # Triton's dot products round float32 to TF32 on a GPU, which the tests' tolerances would see.
    "TRITON_F32_DEFAULT": "ieee",
    # The n-gram drafter hands numba's count to OpenMP, whose threads then spin on shared cores.
    "NUMBA_NUM_THREADS": "1",
    # Even an eager engine compiles its rank kernel, which costs 15 s a boot on a CPU.
    "TORCHDYNAMO_DISABLE": "1",
}

# For tests that are not about processes: it saves two imports of vLLM for each boot.
IN_PROCESS_ENV = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}

NGRAM = {
    "method": "ngram",
    "num_speculative_tokens": 3,
    "prompt_lookup_min": 1,
    "prompt_lookup_max": 3,
}


# vLLM's default graph mode, with few sizes to capture.
GRAPHS = {"enforce_eager": False, "max_num_seqs": 8, "max_num_batched_tokens": 32}


def draft_model(tiny_model: Any) -> dict[str, Any]:
    return {"method": "draft_model", "model": tiny_model.draft, "num_speculative_tokens": 3}


def tiny_engine_kwargs(**overrides: Any) -> dict[str, Any]:
    """`LLM` arguments for the tiny model that boot fast and take little memory."""
    return {
        "dtype": "float32",
        "enforce_eager": True,
        "max_model_len": 256,
        "kv_cache_memory_bytes": 128 * 2**20,
        "gpu_memory_utilization": 0.05,
        **overrides,
    }
