"""A Triton backend: the vendor's front end, and then this processor in place of its GPU."""

import functools
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import triton.backends
from triton._C.libtriton import ir, passes
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase
from triton.runtime.cache import get_cache_manager
from triton.runtime.driver import driver

from .. import _kernels
from .._errors import UnsupportedError
from .._kernels.launch import Kernel
from .._kernels.program import Translation
from .._kernels.translate import translate
from .._settings import settings
from .._versions import require_installed
from . import line_coverage
from .chip import compile_for_the_chip
from .lines import lines_of_accesses

_GPU, _COMPILES = settings().gpu, settings().compile
if _GPU.accelerator == "rocm":
    from triton.backends.amd.compiler import HIPBackend as _FrontEnd

    _NAME, _TARGET = "amd", GPUTarget("hip", _GPU.architecture, _GPU.warp_size)
else:
    from triton.backends.nvidia.compiler import CUDABackend as _FrontEnd

    _NAME, _TARGET = "nvidia", GPUTarget("cuda", int("{}{}".format(*_GPU.capability)), 32)
    if _GPU.accelerator == "xpu":  # PyPI's Triton lacks Intel's front end
        _NAME, _TARGET = "intel", GPUTarget("xpu", 89, _GPU.warp_size)
_MOST_THREADS, _THREADS_PER_COMPUTE_UNIT = 1024, 2048


def install(module: ModuleType) -> None:
    require_installed(any_version=settings().any_version)
    triton.backends.backends.clear()
    triton.backends.backends[_NAME] = triton.backends.Backend(Backend, Driver)
    driver.set_active(Driver())
    line_coverage.install()
    if triton.knobs.runtime.interpret:
        from . import plain

        plain.install()


class Backend(_FrontEnd):  # type: ignore[misc]
    def __init__(self, target: GPUTarget) -> None:
        super().__init__(target)
        self.binary_ext = "translation"

    @staticmethod
    def supports_target(target: GPUTarget) -> bool:
        return bool(target == _TARGET)

    if not _COMPILES:
        # Alignment and size change nothing here, so one translation serves them all.
        supports_native_tensor_specialization = False

        @staticmethod
        def parse_attr(description: str) -> list[Any]:
            return []

        @staticmethod
        def get_tensor_specialization(tensor: Any, **options: Any) -> str:
            return ""

    def hash(self) -> str:
        of_the_chip = super().hash() if _COMPILES else ""
        return f"{_TARGET}-{_translator_digest()}-{of_the_chip}-{line_coverage.is_wanted()}"

    def add_stages(self, stages: dict[str, Any], options: Any, language: Any) -> None:
        def first(module: Any, metadata: dict[str, Any]) -> Any:
            if _COMPILES:
                of_the_chip: dict[str, Any] = {}
                _FrontEnd.add_stages(self, of_the_chip, options, language)
                compile_for_the_chip(of_the_chip, module, metadata)
            return _simplify(module)

        stages.update(ttir=first, translation=_translate)


@functools.cache
def _translator_digest() -> str:
    """Triton's cache on disk must not outlive the code that filled it."""
    folders = Path(__file__).parent, Path(_kernels.__file__).parent
    sources = sorted(path for folder in folders for path in folder.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _simplify(module: Any) -> Any:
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
    metadata.update(name=module.get_entry_func_name(), shared=metadata.get("shared", 0))
    try:
        translation = translate(module.str_nodebug(), types, lines_of_accesses(str(module)))
    except UnsupportedError as error:
        raise UnsupportedError(f"{error} (in the kernel {metadata['name']})") from None
    threads = metadata["num_warps"] * _GPU.warp_size
    resident = _GPU.compute_units * (_THREADS_PER_COMPUTE_UNIT // threads)
    return json.dumps([resident, translation]).encode()


def _from_tritons_cache(key: str, make: Callable[[], bytes]) -> bytes:
    cache = get_cache_manager(key)
    return Path(cache.get_file("kernel.o") or cache.put(make(), "kernel.o")).read_bytes()


class _Utilities:
    @staticmethod
    def load_binary(name: str, binary: bytes, *_: Any) -> tuple[Any, ...]:
        """A module, its function, registers, spills, and the most threads in a block."""
        resident, translation = json.loads(binary)
        kernel = Kernel(name, Translation(*translation), resident, _from_tritons_cache)
        kernel.report_statements = line_coverage.report
        return name, kernel, 0, 0, _MOST_THREADS

    @staticmethod
    def unload_module(module: Any) -> None:
        pass

    @staticmethod
    def get_device_properties(device: int) -> dict[str, Any]:
        return {
            "arch": _GPU.architecture,
            "max_shared_mem": _GPU.shared_bytes,
            "max_num_regs": 65536,
            "multiprocessor_count": _GPU.compute_units,
            "warpSize": _GPU.warp_size,
        }


class Driver(DriverBase):  # type: ignore[misc]
    utils = _Utilities

    @classmethod
    def is_active(cls) -> bool:
        return True

    @property
    def launcher_cls(self) -> type:
        from .launcher import Launcher  # needs torch, which may be what is importing Triton

        return Launcher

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

        return torch.device(_GPU.device_type, self.get_device_interface().current_device())

    def get_device_interface(self) -> Any:
        import torch

        return getattr(torch, _GPU.device_type)

    def get_benchmarker(self) -> Callable[..., list[float]]:
        def tie(call: Callable[[], object], quantiles: list[float], **_: Any) -> list[float]:
            """So autotuning takes the first configuration that fits the chip."""
            if _COMPILES:
                call()
            return [0.0] * len(quantiles)

        return tie
