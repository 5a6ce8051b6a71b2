"""Out-of-tree platforms, registered as an installed plugin would register them."""

import json
import subprocess
import sys

import pytest

from determinism_kwargs import DeterminismWarning, Platform, ProfileError, Setting, profile

GROUP = "determinism_kwargs.platforms"
ABOUT = {"reason": "Sums vary.", "cost": "Slower.", "source": "The port's manual."}
STRICT = [Setting("npu_tiles", 1, **ABOUT), Setting("NPU_ORDERED", "1", env=True, **ABOUT)]
PRESENT = Platform(levels={"strict": STRICT}, detect=lambda: True)
ABSENT = Platform(levels={"minimal": STRICT[:1]})


@pytest.fixture(autouse=True)
def _no_emulation(monkeypatch):
    monkeypatch.delenv("DETERMINISM_KWARGS_PLATFORM", raising=False)


@pytest.fixture
def register(fake_entry_points):
    return lambda name, attribute: fake_entry_points.add(GROUP, name, f"{__name__}:{attribute}")


def test_a_registered_platform_is_detected_here_and_in_the_command(register):
    fake = register("npu", "PRESENT")
    strict = profile(level="strict")
    assert (strict.platform, strict.kwargs, strict.env) == (
        "npu",
        {"npu_tiles": 1},
        {"NPU_ORDERED": "1"},
    )
    assert profile().kwargs == {}
    with pytest.raises(ProfileError, match="'npu' does not support level 'batch-invariant'"):
        profile(level="batch-invariant")

    show = [sys.executable, "-m", "determinism_kwargs", "show", "--level=strict", "--format=json"]
    assert json.loads(subprocess.check_output(show))["cli_args"] == ["--npu-tiles", "1"]
    fake.assert_loaded(in_child=True)


def test_an_absent_platform_is_listed_and_can_be_named(register, monkeypatch):
    detected = profile().platform
    register("npu", "ABSENT")
    assert profile().platform == detected
    with pytest.raises(ProfileError, match="cpu, cuda, rocm, xpu, npu"):
        profile(platform="gpu")
    monkeypatch.setenv("DETERMINISM_KWARGS_PLATFORM", "npu")
    assert profile().kwargs == profile(level="logprobs").kwargs == {"npu_tiles": 1}


def test_two_claims_need_a_choice(register):
    register("hpu", "PRESENT")
    register("npu", "PRESENT")
    with pytest.raises(ProfileError, match=r"hpu, npu\. Choose one with"):
        profile()


def test_a_plugin_cannot_replace_a_built_in_platform(register):
    register("rocm", "ABSENT")
    assert profile(platform="rocm").kwargs == {"max_num_seqs": 1}


@pytest.mark.parametrize(
    ("attribute", "problem"),
    [("MISSING", "failed to load: AttributeError"), ("ABOUT", "must be a determinism_kwargs")],
)
def test_a_broken_plugin_fails_only_those_who_ask_for_it(register, attribute, problem):
    detected = profile().platform
    register("npu", attribute)
    with pytest.warns(DeterminismWarning, match=problem):
        assert profile().platform == detected
    with pytest.raises(ProfileError, match=problem):
        profile(platform="npu")


@pytest.mark.parametrize(
    ("levels", "problem"),
    [({"hard": []}, "Unknown level 'hard'"), ({"strict": {"a": 1}}, "needs a list of Setting")],
)
def test_a_platform_is_checked_as_it_is_made(levels, problem):
    with pytest.raises(ProfileError, match=problem):
        Platform(levels=levels)
