"""What a bug report says about the process that an engine runs in."""

import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from .._model.side import Setup

_PACKAGES = ("vllm", "transformers", "torch", "triton", "xgrammar", "flashinfer")
_RELEVANT = re.compile(
    r"(INTERPRETED_)?VLLM(_\w+)?|(TRITON|TORCH\w*|PYTORCH|CUDA|CUBLAS|NCCL|HIP|ROCR|HSA|ZE)_\w+"
    r"|OMP_NUM_THREADS"
)
# They describe one machine, and not how the engine computes.
_LOCAL = re.compile(
    r"_(IPS?|HOST|PORT|ROOT|HOME|DIR|PATH|URL|SERVER|REFERENCES|LINES|BUILD|CI|IMAGE_TAG|USAGE_SOURCE"
    r"|LOGGING)(_|$)"
)
# As they were before any engine was imported: vLLM sets many itself.
_INHERITED = dict(os.environ)


def own_setup(package: str, **known: Any) -> Setup:
    file = Path(getattr(sys.modules.get(package), "__file__", None) or "")
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _PACKAGES}
    versions = {name: str(version) for name, version in loaded.items() if version}
    system = f"{platform.system()} {platform.machine()}"
    return Setup(
        versions=versions | {"Python": platform.python_version(), "system": system},
        variables={
            name: value
            for name, value in sorted(_INHERITED.items())
            if _RELEVANT.fullmatch(name) and not _LOCAL.search(name)
        },
        source=str(file.parent if file.stem == "__init__" else file) if file.name else "",
        commit=commit_of(file),
        **known,
    )


def commit_of(file: Path) -> str:
    """Only of a checkout that tracks the file: an environment may lie within another's."""
    git = ["git", "--no-optional-locks", "-C", str(file.parent)]
    read = partial(subprocess.check_output, text=True, stderr=subprocess.DEVNULL, timeout=30)
    with suppress(OSError, subprocess.SubprocessError):
        if file.name and read([*git, "ls-files", "--", file.name]):
            is_changed = bool(read([*git, "status", "--porcelain", "--", "."]))
            head = read([*git, "rev-parse", "--short=10", "HEAD"]).strip()
            return head + " with uncommitted changes" * is_changed
    return ""


def device_name(device: Any) -> str:
    """Of a torch device."""
    module = getattr(sys.modules["torch"], device.type, None)
    named = hasattr(module, "get_device_name")
    return f"{device.type} ({module.get_device_name(device)})" if module and named else device.type
