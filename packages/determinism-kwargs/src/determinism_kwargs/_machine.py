"""What is installed and plugged in, read from files: no engine is imported, no device opened."""

import importlib.metadata
import importlib.util
import os
import platform as host
import re
from pathlib import Path
from urllib.parse import parse_qsl

from ._errors import ProfileError

ROOT = Path("/")
EMULATOR_VARIABLE = "INTERPRETED_VLLM"

_NVIDIA_FILES = ("dev/nvidiactl", "dev/dxg", "etc/nv_tegra_release")  # Linux, WSL, Jetson
_PCI_VENDORS = {"cuda": "0x10de", "rocm": "0x1002", "xpu": "0x8086"}
_PCI_CLASSES = ("0x03", "0x12")  # display controllers, processing accelerators


def builtin_platform() -> str:
    """The build decides before the hardware does: a CPU build on a GPU host runs on the CPU."""
    build = _vllm_build()
    if build != "cpu" and (emulated := _emulation()):
        return emulated["accelerator"]
    build = build or _torch_build()
    if build in ("cpu", "rocm", "xpu"):
        return build
    # PyPI's default wheels are CUDA builds, so one of those alone proves nothing.
    if any((ROOT / name).exists() for name in _NVIDIA_FILES):
        return "cuda"
    return "rocm" if build is None and (ROOT / "dev/kfd").exists() else "cpu"


def describe(platform: str) -> dict[str, str | None]:
    """All that a measurement depends on besides the model."""
    return {
        "platform": platform,
        "device": _device(platform),
        "vllm": _version("vllm"),
        "torch": _version("torch"),
    }


def emulated_device(platform: str) -> str | None:
    """What stands in for that platform's GPU under `interpreted-vllm run`."""
    emulated = _emulation()
    return f"emulated {emulated['gpu']}" if emulated.get("accelerator") == platform else None


def package_source(package: str, relative_path: str) -> str:
    """The text of a file in the package that `import` would find, or "" if there is none."""
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # Something without a spec stands in sys.modules.
        return ""
    folders = (spec and spec.submodule_search_locations) or ()
    return "".join(_read(Path(folder, relative_path)) for folder in folders)


def _emulation() -> dict[str, str]:
    value = os.environ.get(EMULATOR_VARIABLE, "")
    facts = dict(parse_qsl(value, separator=","))
    if value and not ("gpu" in facts and facts.get("accelerator") in _PCI_VENDORS):
        raise ProfileError(
            f"{EMULATOR_VARIABLE}={value!r} describes no GPU. Unset it, and start the command with "
            "`interpreted-vllm run --gpu NAME --`."
        )
    return facts


def _vllm_build() -> str | None:
    if os.environ.get("VLLM_TARGET_DEVICE") == "cpu":
        return "cpu"
    label = re.search(r"[+.](cpu|rocm|xpu)", _version("vllm") or "")
    return label[1] if label else None


def _torch_build() -> str | None:
    source = package_source("torch", "version.py")
    for variable, build in (("hip", "rocm"), ("xpu", "xpu"), ("cuda", "cuda")):
        if re.search(rf"^{variable}\b.*= *['\"]\w", source, re.MULTILINE):
            return build
    return "cpu" if source else None


def _version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def _device(platform: str) -> str | None:
    if platform == "cpu":
        model = re.search(r"^model name\s*: (.+)$", _read(ROOT / "proc/cpuinfo"), re.MULTILINE)
        return model[1] if model else host.machine()
    if _emulation():  # It hides the real ones.
        return emulated_device(platform)
    models = {
        f"PCI {_read(slot / 'vendor')[2:]}:{_read(slot / 'device')[2:]}"
        for slot in (ROOT / "sys/bus/pci/devices").glob("*")
        if _read(slot / "vendor") == _PCI_VENDORS.get(platform)
        and _read(slot / "class").startswith(_PCI_CLASSES)
    }
    return ", ".join(sorted(models)) or None


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""
