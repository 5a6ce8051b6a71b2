"""Which hardware an environment's torch and vLLM were built for."""

import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelerator_matrix._matrix import LaneError

LANE_TOOLS = ("accelerator-matrix", "pytest-xdist")


@dataclass(frozen=True)
class Build:
    name: str
    version: str
    # None for a vLLM without kernels of its own, which a platform plugin completes.
    accelerator: str | None

    def __str__(self) -> str:
        return f"{self.name} {self.version} ({self.accelerator or 'any device'})"


@dataclass(frozen=True)
class Builds:
    python: str
    torch: Build | None
    vllm: Build | None
    missing_tools: list[str]
    has_interpreter: bool = False

    @property
    def can_emulate(self) -> bool:
        """Whether interpreted-vllm is here, with a vLLM that looks for a GPU."""
        return self.has_interpreter and self.vllm is not None and self.vllm.accelerator != "cpu"

    def __str__(self) -> str:
        return f"Python {self.python}, {self.torch or 'no torch'}, {self.vllm or 'no vLLM'}"

    def mismatch(self, accelerator: str) -> str | None:
        """Why these builds cannot serve the accelerator, or None if they can."""
        for name, build in (("vLLM", self.vllm), ("torch", self.torch)):
            if build is None:
                return f"{name} is not installed"
            if build.accelerator not in (accelerator, None):
                built = f"{build.name} {build.version} is a {build.accelerator} build"
                return f"{built}, not a {accelerator} one"
        return None


def builds_of(python: str | Path) -> Builds:
    script = Path(__file__).with_name("inspect_builds.py").read_text(encoding="utf-8")
    try:
        # Away from the caller's folder, where a checkout named vllm or torch would be found.
        answer = subprocess.run(
            [python, "-c", script], cwd="/", capture_output=True, text=True, check=True
        )
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", None) or str(error)
        raise LaneError(f"cannot inspect {python}: {cause.strip().splitlines()[-1]}") from None
    facts = json.loads(answer.stdout.splitlines()[-1])
    versions = facts["versions"]
    missing = [name for name in LANE_TOOLS if name not in versions]
    torch, vllm = _torch_build(facts["torch"]), _vllm_build(versions)
    return Builds(facts["python"], torch, vllm, missing, "interpreted-vllm" in versions)


def _torch_build(facts: dict[str, Any] | None) -> Build | None:
    if facts is None:
        return None
    backends = {"hip": "rocm", "cuda": "cuda", "xpu": "xpu"}
    accelerator = next((name for key, name in backends.items() if facts[key]), "cpu")
    return Build("torch", facts["__version__"], accelerator)


def _vllm_build(versions: dict[str, str]) -> Build | None:
    if version := versions.get("vllm"):
        # vLLM puts its target into the local version, except for the default CUDA build.
        target = re.search(r"\+(?:.*\.)?(cpu|rocm|xpu|tpu|empty)", version)
        accelerator = target[1] if target else "cuda"
        return Build("vllm", version, None if accelerator == "empty" else accelerator)
    return None
