"""How to install vLLM for each accelerator, following its installation guide.

What differs between vLLM releases is here and nowhere else.
"""

import platform
import re
from dataclasses import dataclass
from pathlib import Path

from accelerator_matrix._matrix import LaneError

DEFAULT_RELEASE = "0.32.0"
RELEASE = r"\d+\.\d+\.\d+(?:rc\d+|\.post\d+)?"
VLLM_INDEX = "https://wheels.vllm.ai"
VLLM_RELEASES = "https://github.com/vllm-project/vllm/releases/download"
TORCH_XPU_INDEX = "https://download.pytorch.org/whl/xpu"
XPU_KERNELS = "https://vllm-project.github.io/vllm-xpu-kernels/whl/vllm-xpu-kernels/"

TORCH_FROM_CPU_INDEX = "--torch-backend=cpu"
TORCH_OPTIONS = {
    "cpu": [TORCH_FROM_CPU_INDEX],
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


def recipe_for(accelerator: str, source: str | None, requirements: Path | None) -> Recipe:
    """`source` is the user's choice of vLLM; `requirements` the project's folder of pins."""
    pins = requirements / f"{accelerator}.txt" if requirements else None
    if source is None:
        source = str(pins) if pins and pins.exists() else DEFAULT_RELEASE
    path = Path(source)
    inputs: list[Path] = []
    env: dict[str, str] = {}
    notice, named_in = "", source

    if re.fullmatch(RELEASE, source):
        arguments, named_in = _official_release(accelerator, source), f"vllm=={source}"
    elif source.startswith(("https://", "http://", "git+")):
        arguments = [f"vllm @ {source}"]
        env = {"VLLM_TARGET_DEVICE": accelerator}
    elif path.is_file() and path.suffix == ".whl":
        arguments, inputs = [source], [path]
    elif path.is_file() and path.suffix == ".txt":
        pins, named_in = path, path.read_text(encoding="utf-8")
        arguments, inputs = ["-r", source], sorted(path.parent.glob(f"{path.stem}*.txt"))
        notice = _opening_comment(named_in)
    elif (path / "pyproject.toml").is_file():
        arguments = ["-e", source]
        inputs = [path / "pyproject.toml", *sorted(path.glob("requirements/*.txt"))]
        env = {"VLLM_TARGET_DEVICE": accelerator}
    else:
        raise LaneError(
            f"cannot install vLLM from {source!r}. Give --vllm a release such as "
            f"{DEFAULT_RELEASE}, a wheel, a URL, a source checkout, a requirements .txt file, "
            "or 'current' for the active environment"
        )

    arguments += TORCH_OPTIONS[accelerator]
    if pins and (excludes := pins.with_name(f"{pins.stem}-excludes.txt")).exists():
        arguments += ["--excludes", str(excludes)]
        inputs.append(excludes)
    return Recipe(arguments, _python_for(accelerator, named_in), inputs, env, notice)


def _official_release(accelerator: str, release: str) -> list[str]:
    # The local version makes the install fail where it would silently take the CUDA wheel.
    if accelerator == "cpu":
        wheel = f"vllm-{release}+cpu-cp38-abi3-manylinux_2_34_{platform.machine()}.whl"
        return [f"vllm @ {VLLM_RELEASES}/v{release}/{wheel}"]
    if accelerator == "rocm":
        variant = "rocm101" if _is_recent(release) else "rocm723"
        index = f"{VLLM_INDEX}/rocm/{release}/{variant}"
        return [f"vllm=={release}+{variant}", f"--extra-index-url={index}"]
    if accelerator == "xpu":
        kernels = [f"--find-links={XPU_KERNELS}"] if _is_recent(release) else []
        return [f"vllm=={release}+xpu", f"--extra-index-url={VLLM_INDEX}/{release}/xpu", *kernels]
    return [f"vllm=={release}"]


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
    major, minor, _ = release.split(".", 2)
    return (int(major), int(minor)) >= (0, 35)


def _opening_comment(text: str) -> str:
    comment = re.match(r"(?:#.*\n)*", text)
    return re.sub(r"(?m)^# ?", "", comment[0]).strip() if comment else ""
