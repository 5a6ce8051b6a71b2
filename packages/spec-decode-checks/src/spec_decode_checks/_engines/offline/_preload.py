"""Import as much of an engine as leaves a fork of this process able to use the device."""

import importlib
import os
import signal
import threading
from collections.abc import Callable

_PROBE_SECONDS = 120


def _vllm() -> str:
    from vllm import LLM  # noqa: F401
    from vllm.platforms import current_platform

    return str(current_platform.device_type)


def _vllms_worker() -> str:
    from vllm.platforms import current_platform
    from vllm.plugins import load_general_plugins

    load_general_plugins()  # as in a boot, since they may patch what these modules import
    if current_platform.is_cuda_alike() or current_platform.is_xpu():
        for module in ("engine.core", "worker.gpu_worker", "worker.gpu.model_runner"):
            importlib.import_module(f"vllm.v1.{module}")
    return str(current_platform.device_type)


def _transformers() -> str:
    import torch
    from transformers import GenerationMixin, PreTrainedModel  # noqa: F401

    return getattr(torch.accelerator.current_accelerator(), "type", "cpu")


# Each stage imports more, and returns the type of device.
_STAGES: dict[str, list[Callable[[], str]]] = {
    "vllm": [_vllm, _vllms_worker],
    "transformers": [_transformers],
}


def preload(engine: str, most_stages: int) -> int | None:
    """None if all went well. Otherwise this process is spoilt: how many stages a new one may do."""
    for done, stage in enumerate(_STAGES.get(engine, [])[:most_stages]):
        try:
            device = stage()
        except Exception:  # the boot will meet it again, and report it
            return done
        if threading.active_count() > 1 or not _works_in_a_fork(device):
            return done
    return None


def _works_in_a_fork(device: str) -> bool:
    """Only a trial tells: a driver may have been used without torch knowing of it."""
    if not (child := os.fork()):
        try:
            import torch

            signal.alarm(_PROBE_SECONDS)
            os._exit(int(torch.ones(1, device=device).item() != 1))
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0
