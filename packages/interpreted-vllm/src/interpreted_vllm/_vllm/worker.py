"""vLLM's CPU worker with the GPU model runner, made to boot as a GPU worker does."""

# It replaces torch's streams and events, before anything else can import them.
from vllm.v1.worker.cpu_worker import CPUWorker  # isort: skip

from typing import Any

import torch
from vllm.config import set_current_vllm_config
from vllm.utils.torch_utils import set_random_seed
from vllm.v1.outputs import AsyncModelRunnerOutput
from vllm.v1.sample.ops import topk_topp_sampler
from vllm.v1.worker import gpu_worker
from vllm.v1.worker.gpu.model_runner import GPUModelRunner

from . import attention, linear, narrow_blocks

_LEAST_CACHE_BYTES = 2**29


class InterpretedWorker(CPUWorker):  # type: ignore[misc]
    def init_device(self) -> None:
        attention.install()
        linear.install()
        narrow_blocks.install()
        # From 0.36 on, vLLM keeps its top-k kernel for GPUs, and would call C++ on a CPU.
        topk_topp_sampler.apply_top_k_top_p_cpu = topk_topp_sampler.apply_top_k_top_p_pytorch
        self.device = torch.device("cpu")
        # A GPU's host keeps one thread. Here the threads are what runs the model.
        gpu_worker.set_torch_threads_for_runtime = lambda: None
        gpu_worker.init_worker_distributed_environment(
            self.vllm_config, self.rank, self.distributed_init_method, self.local_rank, "gloo"
        )
        set_random_seed(self.model_config.seed)
        self.model_runner = GPUModelRunner(self.vllm_config, self.device)

    def determine_available_memory(self) -> int:
        with set_current_vllm_config(self.vllm_config):
            self.model_runner.profile_run()
        # vLLM's default is most of the device, which here is the memory of the whole machine.
        given = self.cache_config.kv_cache_memory_bytes
        return int(given or max(_LEAST_CACHE_BYTES, 2 * self._cache_bytes_of_one_request()))

    def execute_model(self, *args: Any, **kwargs: Any) -> Any:
        return _copied_out(super().execute_model(*args, **kwargs))

    def sample_tokens(self, *args: Any, **kwargs: Any) -> Any:
        return _copied_out(super().sample_tokens(*args, **kwargs))

    def _should_warm_up_model(self) -> bool:
        return False

    def _cache_bytes_of_one_request(self) -> int:
        model, parallel = self.model_config, self.parallel_config
        heads = model.get_num_layers(parallel) * model.get_num_kv_heads(parallel)
        return int(2 * heads * model.get_head_size() * model.dtype.itemsize * model.max_model_len)


def _copied_out(output: Any) -> Any:
    """A copy from device to host is only an alias here, and the next step may overwrite it."""
    return output.get_output() if isinstance(output, AsyncModelRunnerOutput) else output
