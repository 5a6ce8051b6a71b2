"""Detection reads files, so these tests lay out the files of machines that are not at hand."""

import subprocess
import sys

import pytest

from determinism_kwargs import ProfileError, _machine, profile
from determinism_kwargs._platforms import unemulated_platform

TORCH = {
    "cpu": "cuda: Optional[str] = None\nhip: Optional[str] = None\nxpu: Optional[str] = None",
    "cuda": "cuda: Optional[str] = '13.0'\nhip: Optional[str] = None",
    "rocm": "cuda = None\nhip = '7.0.51831'",
    "xpu": "cuda: Optional[str] = None\nxpu: Optional[str] = '20250201'",
}


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Return a function that makes the given builds and device files the only ones in sight."""

    def build(*, torch=None, vllm=None, files=()):
        site = tmp_path / "site"
        if torch:
            write(site / "torch/__init__.py", "raise SystemExit('imported')")
            write(site / "torch/version.py", TORCH[torch])
        if vllm:
            name, version = vllm.split()
            metadata = f"Name: {name}\nVersion: {version}\n"
            write(site / f"{name.replace('-', '_')}-{version}.dist-info/METADATA", metadata)
        for name in files:
            write(tmp_path / name)
        monkeypatch.setattr(_machine, "ROOT", tmp_path)
        monkeypatch.setattr(
            sys, "path", [str(site), *(p for p in sys.path if "-packages" not in p)]
        )
        for name in ("torch", "vllm"):
            monkeypatch.delitem(sys.modules, name, raising=False)

    return build


@pytest.mark.parametrize(
    ("installed", "expected"),
    [
        ({}, "cpu"),
        ({"files": ["dev/kfd"]}, "rocm"),
        ({"files": ["dev/nvidiactl"]}, "cuda"),
        ({"torch": "cuda", "vllm": "vllm 0.35.0", "files": ["dev/nvidiactl"]}, "cuda"),
        ({"torch": "cuda", "files": ["dev/dxg"]}, "cuda"),
        ({"torch": "cuda", "files": ["dev/kfd"]}, "cpu"),
        ({"torch": "rocm", "vllm": "vllm 0.35.0", "files": ["dev/nvidiactl"]}, "rocm"),
        ({"torch": "xpu"}, "xpu"),
        ({"torch": "cpu", "files": ["dev/nvidiactl"]}, "cpu"),
        ({"torch": "cuda", "vllm": "vllm 0.35.0+cpu", "files": ["dev/nvidiactl"]}, "cpu"),
        ({"vllm": "vllm 0.36.0.dev5+g1a2b3c.rocm702"}, "rocm"),
    ],
)
def test_the_build_decides_and_then_the_hardware(machine, installed, expected):
    machine(**installed)
    assert profile().platform == expected


def test_vllms_own_cpu_switch_is_obeyed(machine, monkeypatch):
    machine(torch="rocm")
    monkeypatch.setenv("VLLM_TARGET_DEVICE", "cpu")
    assert profile().platform == "cpu"


@pytest.mark.parametrize(
    ("gpu", "platform"), [("mi300x", "rocm"), ("h100", "cuda"), ("b60", "xpu")]
)
@pytest.mark.parametrize("torch", ["cpu", "cuda"])
def test_an_emulated_gpu_hides_the_real_one(machine, monkeypatch, torch, gpu, platform):
    machine(torch=torch, vllm="vllm 0.36.0", files=["dev/nvidiactl"])
    monkeypatch.setenv("INTERPRETED_VLLM", f"gpu={gpu},accelerator={platform},gib=8")
    assert unemulated_platform(None) == platform
    assert _machine.describe(platform)["device"] == f"emulated {gpu}"
    monkeypatch.setenv("VLLM_TARGET_DEVICE", "cpu")
    assert profile().platform == "cpu"


def test_show_says_that_the_gpu_is_emulated(cli, monkeypatch):
    monkeypatch.setenv("INTERPRETED_VLLM", "gpu=h100,accelerator=cuda,gib=8")
    assert cli("show", "--platform=cuda")[1].startswith("Platform cuda (emulated h100), level")
    assert cli("show", "--platform=xpu")[1].startswith("Platform xpu, level")


def test_an_emulators_variable_that_names_no_gpu_is_refused(machine, monkeypatch):
    machine()
    monkeypatch.setenv("INTERPRETED_VLLM", "yes")
    with pytest.raises(ProfileError, match=r"INTERPRETED_VLLM='yes' describes no GPU\. Unset it"):
        profile()


def test_the_variable_beats_detection_and_the_argument_beats_both(machine, monkeypatch):
    machine(torch="xpu")
    monkeypatch.setenv("DETERMINISM_KWARGS_PLATFORM", "rocm")
    assert profile().kwargs == {"max_num_seqs": 1}
    assert profile(platform="cuda").platform == "cuda"
    assert unemulated_platform(None) == "xpu"
    monkeypatch.setenv("DETERMINISM_KWARGS_PLATFORM", "")
    assert profile().platform == "xpu"
    monkeypatch.setenv("DETERMINISM_KWARGS_PLATFORM", "amd")
    with pytest.raises(ProfileError, match="'amd' in DETERMINISM_KWARGS_PLATFORM"):
        profile()


def test_the_device_is_named_from_its_pci_id(machine, tmp_path):
    machine(vllm="vllm 0.35.0")
    slots = {
        "gpu": ("0x1002", "0x74a1", "0x120000"),
        "audio": ("0x1002", "0xab28", "0x040300"),
        "other": ("0x10de", "0x2330", "0x030200"),
    }
    for slot, values in slots.items():
        for name, value in zip(("vendor", "device", "class"), values, strict=True):
            write(tmp_path / "sys/bus/pci/devices" / slot / name, value + "\n")
    assert _machine.describe("rocm") == {
        "platform": "rocm",
        "device": "PCI 1002:74a1",
        "vllm": "0.35.0",
        "torch": None,
    }


def test_a_profile_takes_the_standard_library_alone_and_opens_no_device():
    script = """
import sys
before, opened = set(sys.modules), []
sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
from determinism_kwargs import *
profile(level="strict")
print({m.partition(".")[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)
print([path for path in opened if path.startswith("/dev/") and path != "/dev/urandom"])
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.splitlines() == ["{'determinism_kwargs'}", "[]"]


class TestOtherVersionsOfVllm:
    """Only the names in its source are read. The real releases are in the contract tests."""

    @pytest.fixture
    def vllm_with(self, machine, tmp_path):
        def install(arguments, variables):
            machine()
            fields = "".join(f"    {name}: int = 0\n\n" for name in arguments)
            source = f"class EngineArgs:\n{fields}class Later:\n    async_scheduling: bool\n"
            write(tmp_path / "site/vllm/__init__.py", "raise SystemExit('imported')")
            write(tmp_path / "site/vllm/engine/arg_utils.py", source)
            write(tmp_path / "site/vllm/envs.py", "".join(f'"{v}": 0,\n' for v in variables))

        return install

    def test_absent_features_need_no_switch(self, vllm_with):
        vllm_with(["max_num_seqs", "enforce_eager"], [])
        strict = profile("rocm", "strict")
        assert strict.kwargs == {"max_num_seqs": 1, "enforce_eager": True}
        assert strict.env == {"TRITON_F32_DEFAULT": "ieee"}

    def test_batch_invariance_is_refused_where_there_is_none(self, vllm_with):
        vllm_with(["max_num_seqs"], [])
        with pytest.raises(ProfileError, match="no batch-invariant mode"):
            profile("cuda", "batch-invariant")

    def test_a_source_that_cannot_be_read_drops_nothing(self, vllm_with):
        vllm_with([], [])
        assert len(profile("rocm", "strict").settings) == 8
