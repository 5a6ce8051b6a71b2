"""Which vLLM a lane installs, and how it recognises a build."""

import json
import platform
from pathlib import Path

import pytest

from accelerator_matrix._matrix import LaneError, recipes
from accelerator_matrix._matrix.builds import Builds, _torch_build, _vllm_build
from accelerator_matrix._matrix.options import Options, Shard, parse_options
from accelerator_matrix._matrix.recipes import recipe_for


@pytest.fixture(autouse=True)
def _a_driver_for_cuda_13(monkeypatch):
    monkeypatch.setattr(recipes, "driver_cuda_major", lambda: 13)


@pytest.mark.parametrize(
    ("accelerator", "release", "python", "expected"),
    [
        ("cpu", "0.36.0", None, "vllm==0.36.0+cpu --torch-backend=cpu"),
        ("cuda", "0.36.0", None, "vllm==0.36.0 --torch-backend=auto"),
        ("interpreted", "0.34.0", None, "vllm==0.34.0 --torch-backend=cpu triton"),
        ("rocm", "0.32.0", "3.12", "vllm==0.32.0+rocm723 --extra-index-url="),
        ("rocm", "0.34.0", "3.12", "/rocm/0.34.0/rocm100"),
        ("rocm", "0.36.0", "3.14", "/rocm/0.36.0/rocm101"),
        ("xpu", "0.32.0", "3.12", "/whl/xpu --index-strategy=unsafe-best-match"),
        ("xpu", "1.0.0rc1", "3.14", "vllm==1.0.0rc1+xpu"),
    ],
)
def test_official_releases(accelerator, release, python, expected):
    recipe = recipe_for(accelerator, release, None)
    assert expected in " ".join(recipe.arguments)
    assert recipe.python == python


def test_two_releases_have_xpu_kernels_on_an_index_of_their_own():
    texts = {n: str(recipe_for("xpu", f"0.{n}.0", None).arguments) for n in range(32, 37)}
    assert [n for n, text in texts.items() if "/vllm-xpu-kernels/" in text] == [34, 35]


def test_a_release_that_is_too_old_is_refused():
    with pytest.raises(LaneError, match=r"vLLM 0\.31\.0\. Give --vllm 0\.32\.0 or later"):
        recipe_for("rocm", "0.31.0", None)


def test_the_cpu_wheel_is_looked_up_for_this_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(recipes, "VLLM_INDEX", tmp_path.as_uri())
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    recipe = recipe_for("cpu", "0.36.0", None)
    with pytest.raises(LaneError, match=r"0\.36\.0's CPU wheel.*No such file.*--emulate"):
        recipe.with_cpu_wheel()
    tags = ["manylinux_2_39_x86_64", "manylinux_2_39_aarch64"]
    listing = tmp_path / "0.36.0/cpu/vllm/metadata.json"
    listing.parent.mkdir(parents=True)
    listing.write_text(json.dumps([{"platform_tag": t, "path": f"../../../{t}.whl"} for t in tags]))
    wheel = f"vllm @ {tmp_path.as_uri()}/manylinux_2_39_aarch64.whl"
    assert recipe.with_cpu_wheel().arguments == [wheel, "--torch-backend=cpu"]
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with pytest.raises(LaneError, match="it has none for riscv64"):
        recipe.with_cpu_wheel()


def test_a_projects_own_files_replace_those_of_the_light_install(tmp_path):
    overrides = tmp_path / "interpreted-overrides.txt"
    overrides.write_text("torch==2.14.0+cpu\n")
    excludes = Path(recipes.__file__).with_name("interpreted-excludes.txt")
    arguments = recipe_for("interpreted", None, tmp_path).arguments
    assert arguments[-4:] == ["--excludes", str(excludes), "--overrides", str(overrides)]
    (tmp_path / excludes.name).write_text("torchaudio\ntorchvision\n")
    with pytest.raises(LaneError, match=r"excludes\.txt leaves out torchvision.*Delete it"):
        recipe_for("interpreted", None, tmp_path)


def test_a_cuda_12_driver_gets_the_cuda_12_build_or_the_reason_why_not(tmp_path, monkeypatch):
    monkeypatch.setattr(recipes, "driver_cuda_major", lambda: 12)
    assert recipe_for("cuda", "0.32.0", None).arguments[0] == "vllm==0.32.0+cu129"
    (tmp_path / "cuda.txt").write_text("vllm==0.35.0\n")
    for source in ("0.33.0", None):
        with pytest.raises(LaneError, match=r"built for CUDA 13.* supports CUDA 12.*--vllm 0.32.0"):
            recipe_for("cuda", source, tmp_path)
    (tmp_path / "cuda.txt").write_text("vllm==0.32.0+cu129\n")
    assert recipe_for("cuda", None, tmp_path).download_kernels


def test_the_projects_pins_replace_the_official_release(tmp_path):
    pins = tmp_path / "rocm.txt"
    pins.write_text("# Our own build.\n# Take care.\n\n# An aside.\nvllm==0.35.0+rocm101\n")
    recipe = recipe_for("rocm", None, tmp_path)
    assert recipe.arguments == ["-r", str(pins)]
    assert (recipe.python, recipe.notice) == ("3.14", "Our own build.\nTake care.")
    assert recipe_for("cuda", None, tmp_path).arguments[0] == "vllm==0.36.0"


def test_a_wheel_chooses_its_python(tmp_path):
    wheel = tmp_path / "vllm-0.35.0+rocm72-cp313-cp313-linux_x86_64.whl"
    wheel.touch()
    recipe = recipe_for("rocm", str(wheel), None)
    assert (recipe.arguments, recipe.python, recipe.inputs) == ([str(wheel)], "3.13", [wheel])


def test_a_checkout_is_editable_and_built_for_the_lane(tmp_path):
    (tmp_path / "pyproject.toml").touch()
    recipe = recipe_for("cpu", str(tmp_path), None)
    assert recipe.arguments[:2] == ["-e", str(tmp_path)]
    assert recipe.env == {"VLLM_TARGET_DEVICE": "cpu"}


@pytest.mark.parametrize("source", ["0.35", "latest", "missing.whl"])
def test_anything_else_is_refused(source):
    with pytest.raises(LaneError, match=f"'{source}'. Give --vllm a release"):
        recipe_for("cpu", source, None)


@pytest.mark.parametrize(
    ("version", "accelerator"),
    [
        ("0.35.0", "cuda"),
        ("0.32.0+cu129", "cuda"),
        ("0.35.1.dev9+g2f3f441f8.precompiled", "cuda"),
        ("0.35.1.dev9+g2f3f441f8.d20260101.cpu", "cpu"),
        ("0.32.0+rocm723", "rocm"),
        ("0.35.0+xpu", "xpu"),
        ("0.35.0+empty", None),
    ],
)
def test_the_version_of_vllm_tells_its_target(version, accelerator):
    assert _vllm_build({"vllm": version}).accelerator == accelerator


def test_both_builds_must_match():
    torch = _torch_build({"__version__": "2.13.0", "cuda": "13.0", "hip": None, "xpu": None})
    builds = Builds("3.12.1", torch, _vllm_build({"vllm": "0.32.0+rocm723"}), [])
    assert builds.mismatch("rocm") == "torch 2.13.0 is a cuda build, not a rocm one"
    assert builds.mismatch("cuda") == "vllm 0.32.0+rocm723 is a rocm build, not a cuda one"
    assert Builds("3.12.1", torch, _vllm_build({"vllm": "0.35.0"}), []).mismatch("cuda") is None


def test_lane_options_are_taken_from_among_pytests(monkeypatch):
    monkeypatch.setenv("ACCELERATOR_MATRIX_VLLM", "current")
    assert parse_options(["-x"]) == Options(False, "current", None, ["-x"])
    posargs = ["--emulate", "--", "-k", "a and b", "--vllm", "0.35.0", "--shard=2/3", "tests"]
    assert parse_options(posargs) == Options(
        True, "0.35.0", Shard(2, 3), ["-k", "a and b", "tests"]
    )


@pytest.mark.parametrize(
    "posargs", ["--vllm", "--vllm -x", "--shard 0/2", "--shard=3/2", "--shard 2"]
)
def test_bad_lane_options(posargs):
    with pytest.raises(LaneError, match=posargs[:6]):
        parse_options(posargs.split())
