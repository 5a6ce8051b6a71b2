"""Record vLLM's kernel launches on an emulated H100, and repeat them on a real one.

    interpreted-vllm run --gpu h100 -- python -m testbed.real_kernels record FOLDER
    python -m testbed.real_kernels replay FOLDER

A recording has each kernel's source, so the second machine needs only torch and Triton.
"""

import ast
import ctypes
import enum
import functools
import inspect
import json
import multiprocessing
import os
import pickle
import runpy
import sys
import zlib
from collections import Counter, defaultdict
from pathlib import Path

import torch
import triton
import triton.language as tl
from triton.runtime.jit import JITCallable, JITFunction

from testbed.engine import IN_PROCESS_ENV, tiny_engine_kwargs
from testbed.sampled_outputs import REQUESTS

DRAWN = {"draft_sample_method": "probabilistic"}
ENGINES = {
    "llama": ("draft_model", DRAWN, {"attention_backend": "TRITON_ATTN"}),
    "qwen3_next": ("mtp", DRAWN | {"rejection_sample_method": "block"}, {}),
    "granitemoehybrid": ("ngram", {}, {"attention_backend": "TRITON_ATTN"}),
}
KEPT_LAUNCHES = (1, 3, 9, 27)
HEADER = """import torch, triton, triton.language as tl
from triton.language import float32
from triton.language.extra import libdevice, libdevice as tldevice
float8_info = torch.finfo(torch.float8_e4m3fn)
"""


def definitions(function: JITCallable, name: str, found: dict[str, str]) -> dict[str, str]:
    """The function's source, and that of each constant and function that it names."""
    if name in found:
        return found
    decorator = "jit" if isinstance(function, JITFunction) else "constexpr_function"
    found[name] = f"@triton.{decorator}\n{function.src}\n{name} = {function.__name__}"
    for node in ast.walk(ast.parse(function.src)):
        value = function.__globals__.get(getattr(node, "id", None))
        if isinstance(value, JITCallable):
            definitions(value, node.id, found)
        elif isinstance(value, tl.constexpr):
            found[node.id] = f"{node.id} = tl.constexpr({value.value!r})"
        elif inspect.isfunction(value) and value.__module__.startswith("triton."):
            found[node.id] = f"from {value.__module__} import {value.__name__} as {node.id}"
    return found


def content(tensor: torch.Tensor) -> bytes:
    with torch._C.DisableTorchFunction():
        storage = tensor.untyped_storage()
        return zlib.compress(ctypes.string_at(storage.data_ptr(), storage.nbytes()), 1)


def record(folder: Path, model_type: str) -> None:
    os.environ.update(IN_PROCESS_ENV)
    from vllm import LLM, SamplingParams

    from testbed.twins import with_drafter

    method, sampling, settings = ENGINES[model_type]
    model, config = with_drafter(model_type, method)
    sizes = {"max_model_len": 128, "max_num_seqs": 4, "kv_cache_memory_bytes": 2**24}
    kwargs = tiny_engine_kwargs(dtype="bfloat16", **sizes, **settings)
    llm = LLM(model, **kwargs, speculative_config=config | sampling)
    launches, counts, run, shared = [], Counter(), JITFunction.run, functools.cache(lambda x: x)

    def recording(kernel, *args, grid, warmup, **kwargs):
        counts[kernel] += 1
        if warmup or counts[kernel] not in KEPT_LAUNCHES:
            return run(kernel, *args, grid=grid, warmup=warmup, **kwargs)
        named = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
        tensors = {name: x for name, x in named.items() if torch.is_tensor(x)}
        before = {name: shared(content(x)) for name, x in tensors.items()}
        done = run(kernel, *args, grid=grid, warmup=warmup, **kwargs)
        with torch._C.DisableTorchFunction():
            views = {
                name: (x.untyped_storage().data_ptr(), x.dtype, x.storage_offset())
                for name, x in tensors.items()
            }
        launches.append(
            {
                "name": kernel.__name__,
                "source": "\n".join(definitions(kernel, "kernel", {}).values()),
                "grid": tuple(map(int, grid(named) if callable(grid) else grid)),
                "scalars": {
                    name: int(x) if isinstance(x, enum.IntEnum) else x
                    for name, x in named.items()
                    if name not in tensors
                },
                "views": views,
                "before": before,
                "after": {name: shared(content(x)) for name, x in tensors.items()},
            }
        )
        return done

    JITFunction.run = recording
    params = [SamplingParams(max_tokens=24, seed=1, logprobs=2, **fields) for fields in REQUESTS]
    params.append(SamplingParams(max_tokens=24, prompt_logprobs=2))
    llm.generate(["of the class of the class of " * n for n in (1, 2, 3, 4)], params)
    (folder / f"{model_type}.pickle").write_bytes(pickle.dumps(launches))


def replayed(folder: Path, launch: dict) -> dict[str, float] | str:
    """For each tensor that was written, the largest gap as a share of its largest value."""
    if "pointer_type" in launch["source"]:
        return "it reads addresses from a tensor"

    def loaded(data: bytes, dtype: torch.dtype) -> torch.Tensor:
        raw = bytearray(zlib.decompress(data)) or bytearray(8)
        return torch.frombuffer(raw, dtype=torch.uint8).cuda().view(dtype)

    file = folder / f"kernel{zlib.crc32(launch['source'].encode())}_{os.getpid()}.py"
    file.write_text(HEADER + launch["source"])
    memory, tensors, gaps = {}, {}, {}
    for name, (address, dtype, offset) in launch["views"].items():
        whole = memory.setdefault(address, loaded(launch["before"][name], torch.uint8))
        tensors[name] = whole.view(dtype)[offset:]
    grid = launch["grid"]
    if launch["scalars"].get("launch_cooperative_grid"):  # sized by registers, which differ
        grid = (min(*grid, torch.cuda.get_device_properties().multi_processor_count),)
    try:
        runpy.run_path(file)["kernel"][grid](**tensors, **launch["scalars"])
    except (triton.CompilationError, AttributeError, NameError, KeyError) as error:
        return f"this Triton does not compile it: {(error.__cause__ or error)!r}"
    for name, (address, dtype, _) in launch["views"].items():
        real = memory[address].view(dtype)
        before, emulated = (loaded(launch[when][name], dtype) for when in ("before", "after"))
        bits = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[dtype.itemsize]
        written = (real.view(bits) != before.view(bits)) | (
            emulated.view(bits) != before.view(bits)
        )
        if not dtype.is_floating_point:
            gap = float((real.view(bits) != emulated.view(bits)).any())
        else:
            x, y = real.double()[written], emulated.double()[written]
            apart = (x - y).abs()[(x != y) & ~(x.isnan() & y.isnan())].nan_to_num(torch.inf)
            gap = float(apart.max() / x.nan_to_num(0, 0, 0).abs().max()) if len(apart) else 0.0
        if written.any():
            gaps[f"{name} ({dtype})"] = gap
    return gaps


def replay(folder: Path) -> None:
    launches = [
        each for file in folder.glob("*.pickle") for each in pickle.loads(file.read_bytes())
    ]
    with multiprocessing.get_context("spawn").Pool(max((os.cpu_count() or 1) // 2, 1)) as pool:
        results = pool.map(functools.partial(replayed, folder), launches)
    worst, left_out = defaultdict(dict), {}
    for launch, gaps in zip(launches, results, strict=True):
        if isinstance(gaps, str):
            left_out[launch["name"]] = gaps
            continue
        for name, gap in gaps.items():
            worst[launch["name"]][name] = max(gap, worst[launch["name"]].get(name, 0))
    compared = sum(isinstance(gaps, dict) for gaps in results)
    print(json.dumps({"launches": compared, "gaps": worst, "left out": left_out}, indent=1))


if __name__ == "__main__":
    verb, folder = sys.argv[1], Path(sys.argv[2])
    if verb == "replay":
        replay(folder)
    else:
        folder.mkdir(parents=True, exist_ok=True)
        for model_type in sys.argv[3:] or ENGINES:
            engine = multiprocessing.Process(target=record, args=(folder, model_type))
            engine.start()
            engine.join()
            if engine.exitcode:
                sys.exit(f"could not record {model_type}")
