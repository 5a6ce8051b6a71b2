"""The releases of vLLM and Triton that the emulator has been tested with."""

from importlib import metadata

from packaging.version import Version

from ._errors import UnsupportedError, unsupported

VLLM = ("0.33", "0.34", "0.35", "0.36")
TRITON = ("3.7", "3.8", "3.9")
_INSTALL = f"pip install 'vllm=={VLLM[-1]}.*'"


def require_installed(*, any_version: bool) -> str:
    """Check this environment without importing from it, and return what it has."""
    vllm, triton = _installed("vllm"), _installed("triton")
    if "cpu" in (Version(vllm).local or ""):
        raise unsupported(f"the CPU build of vLLM ({vllm})", f"use PyPI's wheel, by {_INSTALL}")
    if not any_version:
        _require("vLLM", vllm, VLLM)
        _require("Triton", triton, TRITON)
    return f"vLLM {vllm} and Triton {triton}"


def _installed(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        raise UnsupportedError(
            f"interpreted-vllm needs the official {name} package in its own environment, "
            f"and found none: {_INSTALL}"
        ) from None


def _require(name: str, version: str, known: tuple[str, ...]) -> None:
    parsed = Version(version)
    if f"{parsed.major}.{parsed.minor}" not in known:
        raise unsupported(
            f"{name} {version}",
            f"install a release from {known[0]} to {known[-1]}, or try yours with --any-version",
        )
