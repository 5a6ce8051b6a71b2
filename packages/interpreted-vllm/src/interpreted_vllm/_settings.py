"""What `run` tells the processes under it, in one variable that other tools read too."""

import functools
import os
from typing import NamedTuple
from urllib.parse import parse_qsl

from ._gpus import GPUS, MOST_GPUS, Gpu

VARIABLE = "INTERPRETED_VLLM"
DEFAULT_GPU, DEFAULT_GIB = "mi300x", 16.0


class Settings(NamedTuple):
    gpu_name: str = DEFAULT_GPU
    gib: float = DEFAULT_GIB
    # Whether kernels other than vLLM's may be given tensors of the CPU.
    cpu_tensors: bool = False
    any_version: bool = False
    # Whether each kernel is also compiled for the real chip.
    compile: bool = False
    gpu_count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Settings":
        given = dict(parse_qsl(text, keep_blank_values=True, separator=","))
        name = given.get("gpu", DEFAULT_GPU)
        if name not in GPUS:
            raise ValueError(f"there is no GPU {name!r} to emulate; choose from {', '.join(GPUS)}")
        cpu_tensors = "cpu-tensors" in given or "gpu" not in given
        gib = gibibytes(given["gib"]) if "gib" in given else DEFAULT_GIB
        flags = cpu_tensors, "any-version" in given, "compile" in given
        return cls(name, gib, *flags, gpu_count(given.get("gpus", "1"))).checked()

    def checked(self) -> "Settings":
        if self.compile and self.gpu.accelerator == "xpu":
            raise ValueError(
                f"PyPI's Triton cannot compile for the {self.gpu_name}; leave out --compile"
            )
        return self

    def __str__(self) -> str:
        flags = ",cpu-tensors" * self.cpu_tensors + ",any-version" * self.any_version
        flags += ",compile" * self.compile + f",gpus={self.gpu_count}" * (self.gpu_count > 1)
        return f"gpu={self.gpu_name},accelerator={self.gpu.accelerator},gib={self.gib:g}{flags}"

    @property
    def gpu(self) -> Gpu:
        gpu = GPUS[self.gpu_name]
        # Triton's own interpreter ends a program before it starts the next, so a grid that has a
        # program on each compute unit, and a barrier, would never end.
        is_plain = os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")
        return gpu._replace(compute_units=1) if is_plain else gpu

    @property
    def memory_bytes(self) -> int:
        return int(self.gib * 2**30)


def gibibytes(text: str) -> float:
    try:
        if 0.01 <= float(text) <= 1024:
            return float(text)
    except ValueError:
        pass
    raise ValueError(f"{text!r} is no size of a GPU's memory; give GiB from 0.01 to 1024")


def gpu_count(text: str) -> int:
    if text not in map(str, range(1, MOST_GPUS + 1)):
        raise ValueError(f"{text!r} is no number of GPUs; give one from 1 to {MOST_GPUS}")
    return int(text)


@functools.cache
def settings() -> Settings:
    """Those that this process started with. A later change of the variable is for its children."""
    return Settings.parse(os.environ.get(VARIABLE, ""))
