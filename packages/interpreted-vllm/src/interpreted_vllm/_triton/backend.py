"""A Triton backend: the front end that compiles for a GPU, and then NumPy in place of one."""

import functools
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import triton.backends
from triton._C.libtriton import ir, passes
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase
from triton.backends.nvidia.compiler import CUDABackend
from triton.runtime.driver import driver

from .. import _ir
from .._errors import UnsupportedError
from .._ir.launch import Kernel
from .._ir.translate import translate

# Kernels are held to what the front end accepts for an A100.
_TARGET = GPUTarget("interpreted", 80, 32)


@functools.cache
def install() -> None:
    triton.backends.backends.clear()
    triton.backends.backends[_TARGET.backend] = triton.backends.Backend(Backend, Driver)
    driver.set_active(Driver())


class Backend(CUDABackend):  # type: ignore[misc]
    def __init__(self, target: GPUTarget) -> None:
        super().__init__(target)
        self.binary_ext = "py"

    @staticmethod
    def supports_target(target: GPUTarget) -> bool:
        return bool(target == _TARGET)

    @staticmethod
    def parse_attr(description: str) -> list[Any]:
        """Alignment changes nothing here, so one translation serves every alignment."""
        return []

    def hash(self) -> str:
        return _translator_digest()

    def add_stages(self, stages: dict[str, Any], options: Any, language: Any) -> None:
        stages.update(ttir=_simplify, py=_translate)


@functools.cache
def _translator_digest() -> str:
    """Triton's cache on disk must not outlive the code that filled it."""
    sources = [Path(__file__), *sorted(Path(_ir.__file__).parent.glob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _simplify(module: Any, metadata: dict[str, Any]) -> Any:
    manager = ir.pass_manager(module.context)
    passes.common.add_inliner(manager)
    passes.ttir.add_rewrite_tensor_descriptor_to_pointer(manager)
    passes.common.add_canonicalizer(manager)
    passes.common.add_cse(manager)
    passes.common.add_symbol_dce(manager)
    manager.run(module, "simplify")
    return module


def _translate(module: Any, metadata: dict[str, Any]) -> bytes:
    types: list[str] = []

    def note_types(operation: Any) -> None:
        results = map(operation.get_result, range(operation.get_num_results()))
        types.extend(str(result.get_type()) for result in results)

    module.walk(note_types)
    metadata.update(name=module.get_entry_func_name(), shared=0)
    try:
        return translate(module.str_nodebug(), types).encode()
    except UnsupportedError as error:
        raise UnsupportedError(f"{error} (in the kernel {metadata['name']})") from None


class _Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._signature = tuple(source.signature.values())

    def __call__(self, x: int, y: int, z: int, stream: int, kernel: Kernel, *rest: Any) -> None:
        arguments = rest[4:]  # after the metadata and the hooks
        kernel((int(x), int(y), int(z)), list(_passed_at_run_time(self._signature, arguments)))


def _passed_at_run_time(signature: tuple[Any, ...], arguments: tuple[Any, ...]) -> Iterator[Any]:
    for kind, argument in zip(signature, arguments, strict=True):
        if isinstance(kind, tuple):
            yield from _passed_at_run_time(kind, argument)
        elif kind != "constexpr":
            yield argument


class _Utilities:
    @staticmethod
    @functools.cache
    def load_binary(name: str, source: bytes, *_: Any) -> tuple[Any, ...]:
        """A module, its function, registers, spills, and the most threads in a block."""
        return name, Kernel(name, source.decode()), 0, 0, 1024

    @staticmethod
    def unload_module(module: Any) -> None:
        pass

    @staticmethod
    def get_device_properties(device: int) -> dict[str, int]:
        return {"max_shared_mem": 0, "multiprocessor_count": 1}


class Driver(DriverBase):  # type: ignore[misc]
    launcher_cls = _Launcher
    utils = _Utilities

    @classmethod
    def is_active(cls) -> bool:
        return True

    def map_python_to_cpp_type(self, name: str) -> str:
        return name

    def get_current_target(self) -> GPUTarget:
        return _TARGET

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def get_benchmarker(self) -> Callable[..., list[float]]:
        """All configurations tie, so autotuning always takes the first."""
        return lambda call, quantiles, **_: [0.0] * len(quantiles)
