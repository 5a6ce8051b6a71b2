"""What interpreted-vllm tells of an emulated GPU, through two variables."""

import os
import re
import tempfile
import traceback
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl

from msgspec.structs import replace

from .._model.errors import EngineCrash, Unavailable
from .._model.side import Emulation, Identity, Setup, Side

_GPU, _REFERENCES = "INTERPRETED_VLLM", "INTERPRETED_VLLM_REFERENCES"
_USUAL_GIB = "16"
HIDDEN_LIBRARIES = r"aiter|flashinfer|deep_?gemm|(?<![a-z])cute|tilelang|flashmla|cutlass"
_INERT_NAME = re.compile(f"{HIDDEN_LIBRARIES}|compile|inductor|^pass_config$|^mode$", re.IGNORECASE)
_INERT_CHOICE = re.compile(rf"\w*(?:{HIDDEN_LIBRARIES}|inductor)\w*", re.IGNORECASE)
_REFUSAL = re.compile(r"(?:Error|Operation|Library): (interpreted-vllm does not support [^\n]*)")
# All that vLLM says of an error in another of its processes.
_ELSEWHERE = re.compile("EngineDeadError|initialization failed|Worker failed|died unexpectedly")


@contextmanager
def noting_references(env: dict[str, str], names: set[str]) -> Iterator[dict[str, str]]:
    """Yield a variable for an engine. At the end, add to `names` the references that it used."""
    with tempfile.NamedTemporaryFile("r", encoding="utf-8", prefix="spec-decode-checks-") as file:
        paths = filter(None, (env.get(_REFERENCES), file.name))
        try:
            yield {_REFERENCES: os.pathsep.join(paths)}
        finally:
            names.update(filter(None, file.read().splitlines()))


def refusal_behind(crash: EngineCrash, log: str) -> Unavailable | None:
    """What the emulated GPU cannot run is no fault of the engine's."""
    text = log if _ELSEWHERE.search(crash.summary) else ""
    # One that the engine handled, before it failed in another way, does not count.
    chain = crash.traceback.rpartition("During handling of the above exception")[2]
    found = _REFUSAL.search(chain) or _REFUSAL.search(text)
    return Unavailable(found[1]) if found else None


def failing_function(error: BaseException) -> str:
    """The last in the traceback that a real GPU would give, which lacks the emulator's frames."""
    name, is_inside = "", False
    for frame, _ in traceback.walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__", "")
        package = module.partition(".")[0]
        is_inside = package == "interpreted_vllm" or (is_inside and package in ("torch", "triton"))
        if not is_inside and module != "torch.overrides":
            name = frame.f_code.co_name
    return name


def inert_settings(reference: Side, candidate: Side) -> list[str]:
    """Those of one side alone for which vLLM silently falls back on an emulated GPU."""
    one, other = (
        set(_inert(side.env | side.kwargs | {"speculative_config": side.speculative_config}))
        for side in (reference, candidate)
    )
    return sorted({name for name, _ in one ^ other})


def _inert(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        choices = value if isinstance(value, list | tuple) else [value]
        if _INERT_NAME.search(str(name)):
            yield str(name), repr(value)
        elif isinstance(value, Mapping):
            yield from _inert(value)
        # A path or a model's name may have such a word by chance.
        elif any(_INERT_CHOICE.fullmatch(str(choice)) for choice in choices):
            yield f"{name}={value}", ""


def emulated_gpus(setup: Setup) -> int:
    return int(_settings(setup).get("gpus", 1)) if setup.variables.get(_GPU) else 0


def launch_words(setup: Setup) -> list[str]:
    """What must stand before a command for it to meet the same GPU."""
    if not setup.variables.get(_GPU):
        return []
    given = _settings(setup)
    words = ["interpreted-vllm", "run"]
    # Only its default GPU lets one's own kernels take tensors of the CPU.
    words += ["--gpu", given["gpu"]] if "gpu" in given and "cpu-tensors" not in given else []
    words += ["--gpus", given["gpus"]] if "gpus" in given else []
    words += ["--compile"] if "compile" in given else []
    words += ["--memory", given["gib"]] if given.get("gib", _USUAL_GIB) != _USUAL_GIB else []
    return [*words, *["--any-version"] * ("any-version" in given), "--"]


def with_emulation(identity: Identity, references: Collection[str]) -> Identity:
    setup = identity.setup
    gpu = _settings(setup).get("gpu")
    # The variable also reaches engines that never use the GPU.
    if not gpu or not (references or setup.device not in ("", "cpu")):
        return identity
    emulation = Emulation(gpu, tuple(sorted(references)))
    return replace(identity, setup=replace(setup, emulation=emulation))


def _settings(setup: Setup) -> dict[str, str]:
    return dict(parse_qsl(setup.variables.get(_GPU, ""), keep_blank_values=True, separator=","))
