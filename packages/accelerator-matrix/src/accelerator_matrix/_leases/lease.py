"""What a test sees of its lease."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

_MIB = 2**20


@dataclass(frozen=True)
class DeviceLease:
    """Memory on one or more devices, and a TCP port, held for as long as the test's processes."""

    accelerator: str
    """Whose device the memory is on, real or emulated. Under a lane's policy alone, another's."""
    devices: tuple[str, ...]
    """The devices' ids on this machine. The test sees them as devices 0, 1 and so on."""
    gib: float
    """The size on each device."""
    port: int
    """A port that was free, and that no other lease has."""
    _device_bytes: int
    _emulated: bool = False

    @property
    def _is_process_memory(self) -> bool:
        return self.accelerator == "cpu" or self._emulated

    @property
    def vllm_kwargs(self) -> dict[str, Any]:
        """`LLM` arguments that size the KV cache to the lease, and not to the whole device."""
        size = self.gib * 2**30
        # The rest is for weights and activations, and without a GPU for vLLM's own processes too.
        cache = size / (8 if self._is_process_memory else 4)
        return {
            # With this vLLM skips profiling, which a neighbour's start or exit would upset.
            "kv_cache_memory_bytes": max(_MIB, int(cache) // _MIB * _MIB),
            # vLLM still refuses to start unless this share of the device is free.
            "gpu_memory_utilization": max(1, int(size / self._device_bytes * 0.8 * 1e4)) / 1e4,
        }

    @property
    def vllm_args(self) -> list[str]:
        """The same for `vllm serve`, with `--port`."""
        options = {**self.vllm_kwargs, "port": self.port}
        return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]

    def _own_peak_bytes(self) -> int | None:
        """This process's high-water mark, which catches a spike between the parent's samples."""
        if self._is_process_memory:
            from accelerator_matrix._vendors import read_counters

            kib = read_counters(Path("/proc/self/status"))
            return (kib["VmHWM"] - kib.get("RssFile", 0)) * 1024 if "VmHWM" in kib else None
        from accelerator_matrix._torch_device import initialised_torch_device

        backend = initialised_torch_device()
        indices = range(len(self.devices))
        return max(int(backend.max_memory_reserved(i)) for i in indices) if backend else None
