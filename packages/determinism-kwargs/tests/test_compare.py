from types import SimpleNamespace

import pytest

from determinism_kwargs import numeric_differences, profile


def found(*arguments, **options):
    return {d.name: (d.left, d.right) for d in numeric_differences(*arguments, **options)}


def test_names_what_can_change_numerics_and_nothing_else():
    left = {"max_num_batched_tokens": 64, "dtype": "half", "disable_log_stats": True}
    right = {"max_num_batched_tokens": 128, "dtype": "half", "gpu_memory_utilization": 0.3}
    [difference] = numeric_differences(left, right)
    assert str(difference) == (
        "max_num_batched_tokens: 64 against 128 (prompts are cut into other prefill chunks)"
    )


@pytest.mark.parametrize(
    "path",
    [
        "cache_config.mamba_cache_dtype",
        "kernel_config.ir_op_priority",
        "kernel_config.linear_backend",
        "parallel_config.prefill_context_parallel_size",
        "scheduler_config.max_num_active_seqs",
        "speculative_config.rejection_sample_method",
    ],
)
def test_finds_a_setting_in_arguments_and_in_a_resolved_config(path):
    part, field = path.split(".")
    nested = part == "speculative_config"
    expected = {path if nested else field: (None, 2)}
    assert found({}, {part: {field: 2}} if nested else {field: 2}) == expected
    default = {"scheduler_config": {}}
    changed = SimpleNamespace(**default | {part: {field: 2}})
    assert found(SimpleNamespace(**default), changed) == expected


def test_a_value_on_one_side_only_differs_even_when_false():
    assert found({}, {"enable_prefix_caching": False}) == {"enable_prefix_caching": (None, False)}


def test_looks_inside_configs_and_can_ignore_them():
    speculative = {"speculative_config": {"method": "ngram"}, "compilation_config": {"mode": 0}}
    assert found({"compilation_config": {"mode": 3}}, speculative) == {
        "compilation_config.mode": (3, 0),
        "speculative_config.method": (None, "ngram"),
    }
    assert found({}, speculative, ignore=["speculative_config", "compilation_config.mode"]) == {}
    assert list(found({}, speculative, ignore="speculative_config")) == ["compilation_config.mode"]


def test_two_spellings_of_one_backend_are_equal():
    nested = {"attention_config": {"backend": "FLASH_ATTN"}}
    assert found({"attention_backend": "FLASH_ATTN"}, nested) == {}
    assert found({}, nested) == {"attention_backend": (None, "FLASH_ATTN")}


@pytest.mark.parametrize("platform", ["cuda", "rocm", "xpu"])
@pytest.mark.parametrize("level", ["logprobs", "strict", "batch-invariant"])
def test_knows_every_setting_of_every_profile(platform, level):
    chosen = profile(platform, level)
    assert {name.partition(".")[0] for name in found({}, chosen.kwargs)} == chosen.kwargs.keys()
    assert found(chosen, chosen.kwargs).keys() == chosen.env.keys()


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("a-model", "Cannot compare 'a-model'"),
        (SimpleNamespace(scheduler_config=1), "only one has"),
    ],
)
def test_refuses_what_it_cannot_compare(other, message):
    with pytest.raises(TypeError, match=message):
        numeric_differences({}, other)
