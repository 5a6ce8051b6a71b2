"""How to install vLLM for each accelerator, following its installation guide.

What differs between vLLM releases is here and nowhere else.
"""

import json
import platform
import re
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urljoin

from accelerator_matrix._matrix import LaneError
from accelerator_matrix._vendors.cuda import driver_cuda_major

DEFAULT_RELEASE = "0.36.0"
# In place of an accelerator: PyPI's wheel, which interpreted-vllm runs as on any GPU.
INTERPRETED = "interpreted"
RELEASE = r"\d+\.\d+\.\d+(?:rc\d+|\.post\d+)?"
PYPI_PIN = rf"(?m)^vllm\s*==\s*({RELEASE})(?![\w.+])"
VLLM_INDEX = "https://wheels.vllm.ai"
TORCH_XPU_INDEX = "https://download.pytorch.org/whl/xpu"
XPU_KERNELS = "https://vllm-project.github.io/vllm-xpu-kernels/whl/vllm-xpu-kernels/"

OLDEST = LAST_WITH_CUDA_12 = (0, 32)
# Each with the first release whose default it was, newest first.
ROCM_VARIANTS = {"rocm101": (0, 35), "rocm100": (0, 33), "rocm723": OLDEST}
# The other releases' kernels are on PyPI.
XPU_KERNELS_ON_THEIR_OWN_INDEX = ((0, 34), (0, 35))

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

    def with_cpu_wheel(self) -> "Recipe":
        """Name the official CPU wheel by its URL. That needs the network, so it is left until last.

        It requires triton-cpu by URL, which uv allows only of a wheel that is itself named by one.
        """
        pin = re.fullmatch(rf"vllm==({RELEASE})\+cpu", "".join(self.arguments[:1]))
        if not pin:
            return self
        return replace(self, arguments=[f"vllm @ {_cpu_wheel(pin[1])}", *self.arguments[1:]])


def recipe_without_vllm(accelerator: str, requirements: Path | None) -> Recipe:
    """Only what the project itself pins for that accelerator."""
    pins = requirements / f"{accelerator}.txt" if requirements else None
    if pins is None or not pins.exists():
        return Recipe([], None, [], {}, "")
    arguments = ["-r", str(pins)]
    for option, file in _adjustments(pins).items():
        arguments += [option, str(file)]
    inputs = sorted(pins.parent.glob(f"{pins.stem}*.txt"))
    return Recipe(arguments, None, inputs, {}, _opening_comment(pins.read_text(encoding="utf-8")))


def recipe_for(accelerator: str, source: str | None, requirements: Path | None) -> Recipe:
    """`source` is the user's choice of vLLM; `requirements` the project's folder of pins."""
    pins = requirements / f"{accelerator}.txt" if requirements else None
    if source is None:
        source = str(pins) if pins and pins.exists() else DEFAULT_RELEASE
    path = Path(source)
    inputs: list[Path] = []
    env: dict[str, str] = {}
    notice, named_in = "", source
    # An emulated GPU loads no compiled kernel, so a build from source needs none.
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
    adjustments = _adjustments(pins) if pins else {}
    if accelerator == INTERPRETED:
        adjustments = _adjustments(Path(__file__).with_name(f"{INTERPRETED}.txt")) | adjustments
        _require_torchvision(adjustments["--excludes"])
    for option, file in adjustments.items():
        arguments += [option, str(file)]
        inputs.append(file)
    python = _python_for(accelerator, named_in)
    return Recipe(arguments, python, inputs, env, notice, download_kernels=accelerator == "cuda")


def _adjustments(pins: Path) -> dict[str, Path]:
    """uv's options for the files of excludes and overrides that lie beside the pins."""
    files = {f"--{o}": pins.with_name(f"{pins.stem}-{o}.txt") for o in ("excludes", "overrides")}
    return {option: file for option, file in files.items() if file.exists()}


def _require_torchvision(excludes: Path) -> None:
    if re.search(r"(?m)^torchvision\b", excludes.read_text(encoding="utf-8")):
        raise LaneError(
            f"{excludes} leaves out torchvision, which vLLM's GPU worker imports. Delete it and "
            "the overrides beside it, and the lane uses accelerator-matrix's own"
        )


def _official_release(accelerator: str, release: str) -> list[str]:
    if _series(release) < OLDEST:
        raise LaneError(
            f"there is no recipe for vLLM {release}. Give --vllm {_release(OLDEST)} or later, "
            "a wheel or a requirements .txt file"
        )
    # The local version makes the install fail where it would silently take the CUDA wheel.
    if accelerator == "cpu":
        return [f"vllm=={release}+cpu"]
    if accelerator == "rocm":
        variant = next(name for name, first in ROCM_VARIANTS.items() if _series(release) >= first)
        index = f"{VLLM_INDEX}/rocm/{release}/{variant}"
        return [f"vllm=={release}+{variant}", f"--extra-index-url={index}"]
    if accelerator == "xpu":
        apart = _series(release) in XPU_KERNELS_ON_THEIR_OWN_INDEX
        kernels = [f"--find-links={XPU_KERNELS}"] if apart else []
        return [f"vllm=={release}+xpu", f"--extra-index-url={VLLM_INDEX}/{release}/xpu", *kernels]
    if accelerator == INTERPRETED:
        return [f"vllm=={release}"]
    if _lacks_cuda_13() and _series(release) <= LAST_WITH_CUDA_12:
        return [f"vllm=={release}+cu129", f"--extra-index-url={VLLM_INDEX}/{release}/cu129"]
    _require_a_driver_for(release)
    return [f"vllm=={release}"]


def _cpu_wheel(release: str) -> str:
    """Its Python and manylinux tags change with the release, so the index is asked."""
    from urllib.request import urlopen  # Slow to import, and every noxfile imports this module.

    listing, machine = f"{VLLM_INDEX}/{release}/cpu/vllm/metadata.json", platform.machine()
    try:
        with urlopen(listing, timeout=60) as answer:
            for wheel in json.load(answer):
                if "linux" in wheel["platform_tag"] and wheel["platform_tag"].endswith(machine):
                    return urljoin(listing, str(wheel["path"]))
        problem = f"it has none for {machine}"
    except (OSError, ValueError, KeyError, TypeError) as error:
        problem = str(error)
    raise LaneError(
        f"cannot find vLLM {release}'s CPU wheel in {listing} ({problem}). Give --vllm the "
        "wheel's file or URL, or run a GPU lane with --emulate, which needs only PyPI's wheel"
    )


def _lacks_cuda_13() -> bool:
    return (driver_cuda_major() or 13) < 13


def _require_a_driver_for(release: str) -> None:
    if _lacks_cuda_13():
        last = _release(LAST_WITH_CUDA_12)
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
        return "3.14" if _series(pin[1]) >= (0, 35) else "3.12"
    return None


def _release(series: tuple[int, int]) -> str:
    return "{}.{}.0".format(*series)


def _series(release: str) -> tuple[int, int]:
    major, minor, _ = release.split(".", 2)
    return int(major), int(minor)


def _opening_comment(text: str) -> str:
    comment = re.match(r"(?:#.*\n)*", text)
    return re.sub(r"(?m)^# ?", "", comment[0]).strip() if comment else ""
