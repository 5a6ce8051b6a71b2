"""Operations that only give another view of a tensor's memory."""

from torch import Tensor

from .._device.memory import device_view, is_on_device, is_pinned
from .._device.pools import weak_view
from .registry import Host, reference, require


@reference("_C")
def get_cuda_view_from_cpu_tensor(cpu_tensor: Host) -> Tensor:
    require(not is_on_device(cpu_tensor), "Input tensor must be on CPU")
    return device_view(cpu_tensor if is_pinned(cpu_tensor) else cpu_tensor.clone())


@reference("_C")
def weak_ref_tensor(input: Tensor) -> Tensor:
    return weak_view(input)
