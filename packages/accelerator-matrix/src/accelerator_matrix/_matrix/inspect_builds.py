"""Print what the running Python has installed, as JSON, without importing any of it.

Run by path in other environments, which need not have this package.
"""

import importlib.metadata
import importlib.util
import json
import platform
import runpy
from pathlib import Path


def _torch() -> dict[str, str | None] | None:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    facts = runpy.run_path(str(Path(spec.origin).with_name("version.py")))
    return {name: facts.get(name) for name in ("__version__", "cuda", "hip", "xpu")}


def _version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


if __name__ == "__main__":
    names = ("vllm", "interpreted-vllm", "accelerator-matrix", "pytest-xdist")
    versions = {name: version for name in names if (version := _version(name))}
    facts = {"python": platform.python_version(), "torch": _torch(), "versions": versions}
    print("", json.dumps(facts), sep="\n")
