"""Compile an LLVM module for this processor, and load it."""

import ctypes
import functools
import hashlib
import threading
from collections.abc import Callable
from typing import Any

import llvmlite
from llvmlite import binding

# Given a key and a way to make its bytes, returns them.
Cache = Callable[[str, Callable[[], bytes]], bytes]

_lock = threading.Lock()
_loaded: set[str] = set()


def load(llvm: str, cache: Cache) -> Callable[[str], int]:
    """Returns a way to look up the address of each function whose name starts with ENTRY_."""
    key = hashlib.sha256(repr((llvm, _processor(), llvmlite.__version__)).encode()).hexdigest()
    with _lock:
        engine = _engine()
        if key not in _loaded:
            compiled = cache(key, lambda: _compile(llvm.replace("@ENTRY_", f"@k{key}_")))
            engine.add_object_file(binding.ObjectFileRef.from_data(compiled))
            engine.finalize_object()
            _loaded.add(key)
    return lambda name: int(engine.get_function_address(f"k{key}_{name}"))


def _compile(llvm: str) -> bytes:
    machine, module = _target_machine(), binding.parse_assembly(llvm, binding.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = True
    # Both take longer to compile than they save.
    options.loop_unrolling = options.loop_interleaving = False
    builder = binding.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return bytes(machine.emit_object(module))


def has_wide_registers() -> bool:
    return "+avx512f" in _processor()[1]


@functools.cache
def _processor() -> tuple[str, str]:
    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


def _target_machine() -> Any:
    name, features = _processor()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(name, features, opt=1, codemodel="jitdefault", jit=True)


@functools.cache
def _engine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    # The second converts float16 on a processor that cannot.
    for library in ("libm.so.6", "libgcc_s.so.1"):
        binding.load_library_permanently(library)
    for name in ("PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_CheckSignals"):
        binding.add_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _target_machine())
