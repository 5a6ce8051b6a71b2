"""Print each Intel GPU's name and memory as JSON. It initialises them, so it runs on its own."""

import json
from contextlib import suppress
from importlib import import_module

import torch


def _memory(index: int) -> tuple[int, int, str, str]:
    """Total, free, and the source of each."""
    with suppress(ImportError, OSError, AttributeError, RuntimeError):
        import_module("vllm_xpu_kernels._C")
        free, total = torch.ops._C_cache_ops.getMemoryInfo(index)
        if free > 0:  # A driver that lacks the query leaves 0, and reports no error.
            return total, free, "vllm-xpu-kernels", "vllm-xpu-kernels"
    with suppress(RuntimeError):
        free, total = torch.xpu.mem_get_info(index)
        return total, free, "torch.xpu", "torch.xpu, which may not see what is in use"
    total = torch.xpu.get_device_properties(index).total_memory
    return total, total, "torch.xpu", "the total, as use cannot be read"


if __name__ == "__main__":
    rows = [[torch.xpu.get_device_name(i), *_memory(i)] for i in range(torch.xpu.device_count())]
    print("", json.dumps(rows), sep="\n")
