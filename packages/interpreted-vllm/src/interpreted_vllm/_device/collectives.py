"""NCCL, RCCL and XCCL, played by gloo."""

import contextlib
import datetime
import multiprocessing.util
from typing import Any

import torch
from torch.distributed import distributed_c10d

from .memory import is_on_device
from .state import DEVICE, device

_WAIT_AT_EXIT = datetime.timedelta(seconds=10)


def install() -> None:
    _communicate_over_gloo()
    _broadcast_without_waiting()


def _communicate_over_gloo() -> None:
    make_group = distributed_c10d._new_process_group_helper

    def over_gloo(size: Any, rank: Any, ranks: Any, backend: Any, *args: Any, **kwargs: Any) -> Any:
        if "ccl" in str(backend) or backend == "undefined":
            backend = distributed_c10d.Backend("gloo")
            kwargs |= {name: None for name in ("backend_options", "device_id") if name in kwargs}
        return make_group(size, rank, ranks, backend, *args, **kwargs)

    distributed_c10d._new_process_group_helper = over_gloo
    available = "is_xccl_available" if DEVICE.type == "xpu" else "is_nccl_available"
    for module in (torch.distributed, distributed_c10d):
        setattr(module, available, lambda: True)
    distributed_c10d.default_pg_nccl_timeout = distributed_c10d.default_pg_timeout


def _broadcast_without_waiting() -> None:
    """A GPU's host only queues it. vLLM's pipeline counts on that, and receives a step later."""
    group_type: Any = torch.distributed.ProcessGroup
    broadcast = group_type.broadcast
    unreceived: list[Any] = []

    def finish() -> None:
        with contextlib.suppress(RuntimeError):
            for work in unreceived:
                work.wait(_WAIT_AT_EXIT)

    def queued(group: Any, *args: Any, **kwargs: Any) -> Any:
        match args:
            case [tensor], options if (
                options.rootRank == group.rank()
                and is_on_device(tensor)
                and not (options.asyncOp or device.capture)
            ):
                if not unreceived:
                    # Unlike atexit, this also runs in a child of multiprocessing.
                    multiprocessing.util.Finalize(None, finish, exitpriority=0)
                unreceived[:] = [w for w in unreceived if not (w.is_completed() and w.wait())]
                unreceived.append(broadcast(group, [tensor.clone()], options))
                return None
        return broadcast(group, *args, **kwargs)

    group_type.broadcast = queued
