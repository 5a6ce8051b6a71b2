import enum
import itertools
import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest

import determinism_kwargs as package
from determinism_kwargs import (
    ConflictError,
    DeterminismWarning,
    Profile,
    ProfileError,
    Setting,
    determinism_kwargs,
    profile,
)

GPUS = ["cuda", "rocm", "xpu"]
EVERY_PROFILE = [
    *itertools.product(["cpu", *GPUS], ["minimal", "logprobs", "strict"]),
    *((platform, "batch-invariant") for platform in GPUS),
]
ABOUT = {"reason": "r", "cost": "c", "source": "s"}


@pytest.mark.parametrize("platform", ["cpu", *GPUS])
def test_the_default_is_one_sequence_on_rocm_and_nothing_elsewhere(platform):
    assert determinism_kwargs(platform=platform) == (
        {"max_num_seqs": 1} if platform == "rocm" else {}
    )
    assert profile(platform=platform).env == {}


def test_logprobs_is_what_vllms_logprob_test_uses():
    levels = {platform: profile(platform, "logprobs") for platform in ["cpu", *GPUS]}
    assert {platform: chosen.kwargs | chosen.env for platform, chosen in levels.items()} == {
        "cpu": {},
        "cuda": {},
        "rocm": {"max_num_seqs": 1, "attention_backend": "TRITON_ATTN"},
        "xpu": {"max_num_seqs": 1, "attention_backend": "FLASH_ATTN"},
    }


def test_strict_leaves_xpu_its_choice_of_backend_for_images():
    assert "attention_backend" not in profile("xpu", "strict").kwargs


@pytest.mark.parametrize("level", ["strict", "batch-invariant"])
@pytest.mark.parametrize("platform", GPUS)
def test_float32_is_not_rounded_to_tf32(platform, level):
    assert profile(platform, level).env["TRITON_F32_DEFAULT"] == "ieee"


@pytest.mark.parametrize("platform", GPUS)
def test_batch_invariant_keeps_batching_with_a_backend_that_takes_float32(platform):
    invariant = profile(platform, "batch-invariant")
    assert invariant.env["VLLM_BATCH_INVARIANT"] == "1"
    assert invariant.kwargs == {"attention_backend": "TRITON_ATTN"}


@pytest.mark.parametrize(("platform", "level"), EVERY_PROFILE)
def test_every_setting_has_a_reason_a_cost_and_a_source(platform, level):
    chosen = profile(platform, level)
    assert chosen.reasons.keys() == {*chosen.kwargs, *chosen.env}
    assert profile(platform).kwargs.items() <= profile(platform, "strict").kwargs.items()
    for setting in chosen.settings:
        assert setting.reason.endswith(".")
        assert setting.cost.endswith(".")
        assert setting.source.startswith("https://github.com/vllm-project/vllm/")
    assert pickle.loads(pickle.dumps(chosen)) == chosen


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"platform": "ROCm"}, "'ROCm'. Use one of: cpu, cuda, rocm, xpu"),
        ({"platform": ""}, "Unknown platform ''"),
        ({"level": "hard"}, "'hard'. Use one of: minimal, logprobs, strict, batch-invariant"),
        ({"platform": "cpu", "level": "batch-invariant"}, "not support.*minimal, logprobs, strict"),
        ({"level": "strict", "file": "x.json"}, "Pass one of them"),
    ],
)
def test_refusals_name_the_value_and_the_choices(arguments, message):
    with pytest.raises(ProfileError, match=message):
        determinism_kwargs(**arguments)


def test_every_value_is_fresh_down_to_nested_ones():
    first = profile("cuda", "strict")
    first.kwargs["compilation_config"]["inductor_compile_config"].clear()
    first.merge({})["compilation_config"].clear()
    assert first == profile("cuda", "strict")
    next(s for s in first.settings if s.name == "compilation_config").value.clear()
    assert profile("cuda", "strict").kwargs["compilation_config"] == {
        "inductor_compile_config": {"deterministic": True}
    }


def test_flags():
    values = {"a_b": 1, "on": True, "off": False, "nested": {"k": True}, "many": [1, 2], "zero": 0}
    values["unset"] = None
    settings = [Setting(name, value, **ABOUT) for name, value in values.items()]
    flags = Profile("p", "l", (*settings, Setting("VAR", "1", env=True, **ABOUT))).cli_args
    assert "|".join(flags) == '--a-b|1|--on|--no-off|--nested|{"k": true}|--many|1|2|--zero|0'


def test_every_public_name_resolves():
    assert all(getattr(package, name).__name__ == name for name in package.__all__)
    assert set(package.__all__) <= set(dir(package))
    assert not hasattr(package, "profiles")


class TestMerge:
    def test_keeps_both_sides_and_changes_neither(self):
        mine = {"dtype": "half", "max_num_seqs": 1, "compilation_config": {"mode": 3}}
        merged = profile("cuda", "strict").merge(mine)
        assert merged == {
            **profile("cuda", "strict").kwargs,
            "dtype": "half",
            "compilation_config": {"mode": 3, "inductor_compile_config": {"deterministic": True}},
        }
        assert mine["compilation_config"] == {"mode": 3}

    def test_none_is_no_opinion(self):
        assert profile("rocm").merge({"max_num_seqs": None}) == {"max_num_seqs": 1}

    def test_names_every_conflict_and_a_remedy_that_works(self):
        mine = {
            "max_num_seqs": 8,
            "compilation_config": {"inductor_compile_config": {"deterministic": False}},
        }
        with pytest.raises(ConflictError) as conflict:
            profile("cuda", "strict").merge(mine)
        message = str(conflict.value)
        assert "max_num_seqs: yours is 8, the profile's is 1" in message
        assert "inductor_compile_config.deterministic: yours is False" in message
        assert "without('max_num_seqs', 'compilation_config')" in message
        rest = profile("cuda", "strict").without("max_num_seqs", "compilation_config")
        assert mine.items() < rest.merge(mine).items()

    def test_a_config_that_cannot_be_merged_is_a_conflict(self):
        with pytest.raises(ConflictError, match="compilation_config: yours is 3"):
            profile("cuda", "strict").merge({"compilation_config": 3})

    @pytest.mark.parametrize("config", [dict, SimpleNamespace])
    def test_knows_the_backends_other_spelling(self, config):
        backend = enum.Enum("Backend", "TRITON_ATTN FLASH_ATTN")
        invariant = profile("xpu", "batch-invariant")
        same = invariant.merge({"attention_config": config(backend=backend.TRITON_ATTN)})
        assert list(same) == ["attention_config"]
        with pytest.raises(ConflictError, match=r"attention_config\.backend: yours is"):
            invariant.merge({"attention_config": config(backend=backend.FLASH_ATTN)})


class TestEnvironment:
    def test_reaches_children_and_ends_with_the_block(self):
        child = [sys.executable, "-S", "-c", "import os; print(os.environ['VLLM_BATCH_INVARIANT'])"]
        with profile("cuda", "batch-invariant").apply_env():
            assert subprocess.check_output(child, text=True) == "1\n"
        assert "VLLM_BATCH_INVARIANT" not in os.environ

    def test_another_value_is_replaced_aloud_and_restored_after_ctrl_c(self, monkeypatch):
        def interrupted():
            with profile("cuda", "batch-invariant").apply_env():
                raise KeyboardInterrupt(os.environ["VLLM_BATCH_INVARIANT"])

        monkeypatch.setenv("VLLM_BATCH_INVARIANT", "0")
        with (
            pytest.warns(DeterminismWarning, match="replaces VLLM_BATCH_INVARIANT=0"),
            pytest.raises(KeyboardInterrupt, match="1"),
        ):
            interrupted()
        assert os.environ["VLLM_BATCH_INVARIANT"] == "0"

    @pytest.mark.filterwarnings("error")
    def test_kwargs_alone_warn_when_they_are_half_a_profile(self):
        with pytest.warns(DeterminismWarning, match="also need VLLM_BATCH_INVARIANT=1") as caught:
            determinism_kwargs("cuda", "batch-invariant")
        assert caught[0].filename == __file__
        with profile("cuda", "batch-invariant").apply_env():
            determinism_kwargs("cuda", "batch-invariant")
