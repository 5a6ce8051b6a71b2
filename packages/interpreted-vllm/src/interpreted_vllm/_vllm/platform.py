"""vLLM's CPU platform without its compiled kernels, and with a GPU's settings."""

import ctypes
import os
from typing import Any

from .._activation import prepare_triton
from .._versions import require_installed

require_installed()

import torch  # noqa: E402
import triton  # noqa: E402
from vllm import envs  # noqa: E402
from vllm.platforms.cpu import CpuPlatform  # noqa: E402
from vllm.platforms.interface import Platform  # noqa: E402

from . import compiled_ops, refusals  # noqa: E402

prepare_triton(triton)
if "VLLM_USE_V2_MODEL_RUNNER" in envs.environment_variables:
    # Releases that have both runners would choose the first on a CPU.
    os.environ.setdefault("VLLM_USE_V2_MODEL_RUNNER", "1")

# vLLM forks its engine, and a child would wait for ever for OpenMP threads that it does not have.
_openmp, _END_THREADS = ctypes.CDLL(torch._C.__file__), 2
os.register_at_fork(before=lambda: _openmp.omp_pause_resource_all(_END_THREADS))


class InterpretedPlatform(CpuPlatform):  # type: ignore[misc]
    simple_compile_backend = "eager"

    @classmethod
    def get_device_name(cls, device_id: int = 0) -> str:
        return "interpreted-vllm"

    @classmethod
    def import_kernels(cls) -> None:
        compiled_ops.install()

    @classmethod
    def register_triton_kernel_overrides(cls) -> None:
        """Kernels keep the block sizes that they have on a GPU."""

    @classmethod
    def num_compute_units(cls, device_id: int = 0) -> int:
        """Kernels that size their grid by this get a program for each row."""
        return 64

    @classmethod
    def get_attn_backend_cls(
        cls, selected_backend: Any, attn_selector_config: Any, *args: Any, **kwargs: Any
    ) -> str:
        refusals.check_attention(selected_backend, attn_selector_config)
        return "vllm.v1.attention.backends.triton_attn.TritonAttentionBackend"

    @classmethod
    def update_block_size_for_backend(cls, vllm_config: Any) -> None:
        vars(Platform)["update_block_size_for_backend"].__func__(cls, vllm_config)

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        """In place of the CPU's, which forces spawn and turns async scheduling off."""
        from vllm.config import CompilationMode, CUDAGraphMode

        refusals.check_config(vllm_config)
        parallel, compilation = vllm_config.parallel_config, vllm_config.compilation_config
        if parallel.worker_cls == "auto":
            parallel.worker_cls = f"{__package__}.worker.InterpretedWorker"
        model, scheduler = vllm_config.model_config, vllm_config.scheduler_config
        if model is not None and model.is_mm_prefix_lm and scheduler.is_multimodal_model:
            # As on CUDA: an image's tokens attend to each other, so they must share a step.
            scheduler.disable_chunked_mm_input = True
        compilation.mode, compilation.cudagraph_mode = CompilationMode.NONE, CUDAGraphMode.NONE
        compilation.cudagraph_capture_sizes = []
        compilation.custom_ops = ["none"]
        vllm_config.kernel_config.enable_jit_warmup = False
