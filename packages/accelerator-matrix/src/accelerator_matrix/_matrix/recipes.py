"""How to install vLLM for each accelerator, following its installation guide.

What differs between vLLM releases is here and nowhere else.
"""

import platform
import re
from dataclasses import dataclass
from pathlib import Path

from accelerator_matrix._matrix import LaneError
from accelerator_matrix._vendors.cuda import driver_cuda_major

DEFAULT_RELEASE = "0.35.0"
# In place of an accelerator: PyPI's wheel on a CPU, for interpreted-vllm.
INTERPRETED = "interpreted"
RELEASE = r"\d+\.\d+\.\d+(?:rc\d+|\.post\d+)?"
PYPI_PIN = rf"(?m)^vllm\s*==\s*({RELEASE})(?![\w.+])"
VLLM_INDEX = "https://wheels.vllm.ai"
VLLM_RELEASES = "https://github.com/vllm-project/vllm/releases/download"
TORCH_XPU_INDEX = "https://download.pytorch.org/whl/xpu"
XPU_KERNELS = "https://vllm-project.github.io/vllm-xpu-kernels/whl/vllm-xpu-kernels/"

# Each with the first release that was built for it, newest first.
ROCM_VARIANTS = {
    "rocm101": (0, 35),
    "rocm100": (0, 33),
    "rocm723": (0, 23),
    "rocm722": (0, 21),
    "rocm721": (0, 19),
    "rocm700": (0, 14),
}
FIRST_FOR_CUDA_13, LAST_WITH_CUDA_12 = (0, 20), (0, 32)

TORCH_FROM_CPU_INDEX = "--torch-backend=cpu"
TORCH_OPTIONS = {
    "cpu": [TORCH_FROM_CPU_INDEX],
    INTERPRETED: [TORCH_FROM_CPU_INDEX, "triton"],  # which that build of torch does not bring
    "cuda": ["--torch-backend=auto"],
    "rocm": [],
    "xpu": [f"--extra-index-url={TORCH_XPU_INDEX}", "--index-strategy=unsafe-best-match"],
}


@dataclass(frozen=True)
class Recipe:
    """`uv pip install` arguments, and the files whose change calls for a new environment."""

    arguments: list[str]
    python: str | None
    inputs: list[Path]
    env: dict[str, str]
    notice: str
    # Else vLLM fetches or compiles FlashInfer's kernels during the first test.
    download_kernels: bool = False


def recipe_for(accelerator: str, source: str | None, requirements: Path | None) -> Recipe:
    """`source` is the user's choice of vLLM; `requirements` the project's folder of pins."""
    pins = requirements / f"{accelerator}.txt" if requirements else None
    if source is None:
        source = str(pins) if pins and pins.exists() else DEFAULT_RELEASE
    path = Path(source)
    inputs: list[Path] = []
    env: dict[str, str] = {}
    notice, named_in = "", source
    # The interpreter loads no compiled kernel, so a build from source needs none.
    target = {"VLLM_TARGET_DEVICE": "empty" if accelerator == INTERPRETED else accelerator}

    if re.fullmatch(RELEASE, source):
        arguments, named_in = _official_release(accelerator, source), f"vllm=={source}"
    elif source.startswith(("https://", "http://", "git+")):
        arguments, env = [f"vllm @ {source}"], target
    elif path.is_file() and path.suffix == ".whl":
        arguments, inputs = [source], [path]
    elif path.is_file() and path.suffix == ".txt":
        pins, named_in = path, path.read_text(encoding="utf-8")
        arguments, inputs = ["-r", source], sorted(path.parent.glob(f"{path.stem}*.txt"))
        notice = _opening_comment(named_in)
        if accelerator == "cuda" and (pin := re.search(PYPI_PIN, named_in)):
            _require_a_driver_for(pin[1])
    elif (path / "pyproject.toml").is_file():
        arguments = ["-e", source]
        inputs = [path / "pyproject.toml", *sorted(path.glob("requirements/*.txt"))]
        env = target
    else:
        raise LaneError(
            f"cannot install vLLM from {source!r}. Give --vllm a release such as "
            f"{DEFAULT_RELEASE}, a wheel, a URL, a source checkout, a requirements .txt file, "
            "or 'current' for the active environment"
        )

    arguments += TORCH_OPTIONS[accelerator]
    for option in ("excludes", "overrides"):
        if pins and (file := pins.with_name(f"{pins.stem}-{option}.txt")).exists():
            arguments += [f"--{option}", str(file)]
            inputs.append(file)
    python = _python_for(accelerator, named_in)
    return Recipe(arguments, python, inputs, env, notice, download_kernels=accelerator == "cuda")


def _official_release(accelerator: str, release: str) -> list[str]:
    # The local version makes the install fail where it would silently take the CUDA wheel.
    if accelerator == "cpu":
        wheel = f"vllm-{release}+cpu-cp38-abi3-manylinux_2_34_{platform.machine()}.whl"
        return [f"vllm @ {VLLM_RELEASES}/v{release}/{wheel}"]
    if accelerator == "rocm":
        variant = _rocm_variant(release)
        index = f"{VLLM_INDEX}/rocm/{release}/{variant}"
        return [f"vllm=={release}+{variant}", f"--extra-index-url={index}"]
    if accelerator == "xpu":
        kernels = [f"--find-links={XPU_KERNELS}"] if _is_recent(release) else []
        return [f"vllm=={release}+xpu", f"--extra-index-url={VLLM_INDEX}/{release}/xpu", *kernels]
    if accelerator == INTERPRETED:
        return [f"vllm=={release}"]
    if _is_beyond_the_driver(release) and _series(release) <= LAST_WITH_CUDA_12:
        return [f"vllm=={release}+cu129", f"--extra-index-url={VLLM_INDEX}/{release}/cu129"]
    _require_a_driver_for(release)
    return [f"vllm=={release}"]


def _rocm_variant(release: str) -> str:
    for variant, first in ROCM_VARIANTS.items():
        if _series(release) >= first:
            return variant
    raise LaneError(f"vLLM {release} has no ROCm wheel. Give --vllm a later release, or a checkout")


def _is_beyond_the_driver(release: str) -> bool:
    """Whether PyPI's wheel needs a newer CUDA than this machine's driver has."""
    return _series(release) >= FIRST_FOR_CUDA_13 and (driver_cuda_major() or 13) < 13


def _require_a_driver_for(release: str) -> None:
    if _is_beyond_the_driver(release):
        last = "{}.{}.0".format(*LAST_WITH_CUDA_12)
        raise LaneError(
            f"PyPI's vLLM {release} is built for CUDA 13, and the NVIDIA driver supports CUDA "
            f"{driver_cuda_major()}. Update the driver to R580 or later, or add --vllm {last} for "
            "the last release that has a CUDA 12 build"
        )


def _python_for(accelerator: str, text: str) -> str | None:
    """The ROCm and XPU wheels are each built for one Python, which changes with the release."""
    if accelerator not in ("rocm", "xpu"):
        return None
    if tag := re.search(r"-cp3(\d+)-cp3\d+-", text):
        return f"3.{tag[1]}"
    if pin := re.search(rf"(?m)(?:^vllm\s*==\s*|/vllm-)({RELEASE})", text):
        return "3.14" if _is_recent(pin[1]) else "3.12"
    return None


def _is_recent(release: str) -> bool:
    return _series(release) >= (0, 35)


def _series(release: str) -> tuple[int, int]:
    major, minor, _ = release.split(".", 2)
    return int(major), int(minor)


def _opening_comment(text: str) -> str:
    comment = re.match(r"(?:#.*\n)*", text)
    return re.sub(r"(?m)^# ?", "", comment[0]).strip() if comment else ""
