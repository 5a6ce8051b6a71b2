"""Copies of whole cache blocks."""

import ctypes

import torch
from torch import Tensor

from .._device.memory import is_on_device
from .._device.state import GPU
from .._errors import unsupported
from .checks import FLOATS, require_among, require_dtype, require_shape
from .eight_bits import FP8, to_cache
from .registry import Host, HostOut, Out, reference, require


def _bytes_from(tensor: Tensor) -> Tensor:
    """From its first element to the end of its allocation."""
    whole = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
    return whole[tensor.storage_offset() * tensor.itemsize :]


@reference("_C_cache_ops")
def swap_blocks(src: Host, dst: HostOut, block_size_in_bytes: int, block_mapping: Host) -> None:
    require(is_on_device(src) or is_on_device(dst), "src or dst must be on the GPU")
    require(not is_on_device(block_mapping), "block_mapping must be on the CPU")
    require_dtype(torch.int64, block_mapping=block_mapping)
    source, target, size = _bytes_from(src), _bytes_from(dst), block_size_in_bytes
    for old, new in block_mapping.tolist():
        require(min(old, new) >= 0, "block_mapping has a negative block")
        target.narrow(0, new * size, size).copy_(source.narrow(0, old * size, size))


@reference("_C_cache_ops")
def swap_blocks_batch(
    src_ptrs: Host, dst_ptrs: Host, sizes: Host, is_src_access_order_any: bool = False
) -> None:
    lists = {"src_ptrs": src_ptrs, "dst_ptrs": dst_ptrs, "sizes": sizes}
    require(not any(map(is_on_device, lists.values())), "pointers and sizes must be on the CPU")
    require_dtype(torch.uint64 if GPU.accelerator == "xpu" else torch.int64, **lists)
    require_shape(src_ptrs.shape, **lists)
    for source, target, size in zip(*(each.tolist() for each in lists.values()), strict=True):
        ctypes.memmove(target, source, size)


@reference("_C_cache_ops")
def convert_fp8(dst_cache: Out, src_cache: Tensor, scale: float, kv_cache_dtype: str) -> None:
    if kv_cache_dtype == "auto":
        raise unsupported('convert_fp8 to "auto"')
    require_among(("fp8", "fp8_e4m3"), kv_cache_dtype=kv_cache_dtype)
    # The kernel knows only the distance between the blocks of the source.
    layout = (len(src_cache), src_cache.stride(0)), (src_cache.stride(0), 1)
    source, target = src_cache.as_strided(*layout), dst_cache.as_strided(*layout)
    if source.dtype in FLOATS:
        target.copy_(to_cache(source, target, kv_cache_dtype, scale))
    else:
        require_dtype(FLOATS, dst_cache=dst_cache)
        target.copy_(source.view(FP8).float() * scale)
