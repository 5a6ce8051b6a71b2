"""How a process comes to see the GPU.

Python imports this before it has run a line of the program, so it imports nothing heavy. Each part
is set up when the program imports the library that it lies under.
"""

import gc
import importlib
import importlib.util
import os
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

import wrapt

from ._errors import HiddenLibrary, unsupported
from ._settings import VARIABLE, settings

_AFTER_IMPORT = {
    "torch": "_device.install:install",
    "triton": "_triton.backend:install",
    "pynvml": "_vendors.nvml:install",
    "vllm.third_party.pynvml": "_vendors.nvml:install",
    "torchvision.extension": "_device.torchvision:tolerate_a_cuda_build",
    "vllm.config.vllm": "_vllm:keep_engines_uncompiled",
}
# Compiled modules, and the module of ours that stands in for each.
_EXTENSIONS = dict.fromkeys(("vllm._C_stable_libtorch", "vllm._moe_C_stable_libtorch"), "_ops.all")
_STAND_INS = {
    "rocm": {
        **_EXTENSIONS,
        **dict.fromkeys(("vllm._C", "vllm._rocm_C"), "_ops.all"),
        "amdsmi": "_vendors.amdsmi",
        "flash_attn": "_vendors.flash_attn",
    },
    "cuda": {
        **_EXTENSIONS,
        **{f"vllm.vllm_flash_attn._vllm_fa{n}_C": "_ops.all" for n in (2, 3)},
    },
    "xpu": {
        **{f"vllm_xpu_kernels{n}": "_ops.all" for n in ("", "._C", "._moe_C", "._xpu_C")},
        "vllm_xpu_kernels.flash_attn_interface": "_vendors.xpu_attention",
        "vllm_xpu_kernels.rotary": "_vendors.xpu_attention",
        "vllm_xpu_kernels.fused_moe_interface": "_vendors.xpu_experts",
    },
}
# These compile for a real GPU or talk to its driver. vLLM does without most where they are absent.
_HIDDEN = {
    "rocm": {"aiter", "tilelang", "vllm.cumem_allocator"},
    "cuda": {
        *("cutlass", "deep_gemm", "flash_attn", "flashinfer", "humming", "quack", "tilelang"),
        *("tokenspeed_mla", "vllm.cumem_allocator", "vllm.third_party.deep_gemm"),
        *(f"vllm._{name}_C" for name in ("deepselect", "flashkda", "flashmla")),
        "vllm._flashmla_extension_C",
    },
    "xpu": {"pyzes"},
}
_VARIABLES = {
    # torch.compile would generate code for the CPU, from tensors that claim to be elsewhere.
    "TORCHDYNAMO_DISABLE": "1",
    # Or importing xgrammar builds an extension for the GPU.
    "TVM_FFI_DISABLE_TORCH_C_DLPACK": "1",
    # FlashInfer is hidden, and vLLM would import its sampler without looking.
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    # vLLM would tell its statistics server of a GPU that does not exist.
    "DO_NOT_TRACK": "1",
}


def watch_imports() -> None:
    """Called by interpreted_vllm.pth, in each process of a command that asked for it."""
    if any(isinstance(finder, _StandIns) for finder in sys.meta_path):
        return  # a virtual environment reads its .pth files twice
    try:
        os.environ.update({VARIABLE: str(settings()), **_VARIABLES})
    except ValueError as error:
        # Python would print an exception of a .pth file, and go on without the GPU.
        print(f"interpreted-vllm: bad {VARIABLE}: {error}", file=sys.stderr, flush=True)
        os._exit(2)
    # It would keep vLLM from looking for a GPU.
    if os.environ.get("VLLM_TARGET_DEVICE") == "cpu":
        del os.environ["VLLM_TARGET_DEVICE"]
    # Full collections, which free next to nothing, would take a fifth of vLLM's import.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    sys.meta_path.insert(0, stand_ins := _StandIns(settings().gpu.accelerator))
    find_spec = importlib.util.find_spec
    importlib.util.find_spec = lambda name, package=None: (
        None if name in stand_ins.absent else find_spec(name, package)
    )
    for module, hook in _AFTER_IMPORT.items():
        wrapt.register_post_import_hook(f"{__package__}.{hook}", module)


class _StandIns(MetaPathFinder, Loader):
    def __init__(self, accelerator: str) -> None:
        self._sources, self._hidden = _STAND_INS[accelerator], _HIDDEN[accelerator]
        self.absent = {"amdsmi"}.union(*_HIDDEN.values()) - self._sources.keys()

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name in self._hidden:
            raise HiddenLibrary(*unsupported(f"the library {name}").args)
        if name in self.absent:  # another vendor's, which the real GPU would lack too
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return ModuleSpec(name, self, is_package=True) if name in self._sources else None

    def exec_module(self, module: ModuleType) -> None:
        source = importlib.import_module(f".{self._sources[module.__name__]}", __package__)
        vars(module).update({k: v for k, v in vars(source).items() if not k.startswith("_")})
