"""What a verdict says of the hardware: an emulated GPU, a CPU, and the types that kernels take."""

import dataclasses
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from in_process import Described, compared, launcher, row
from toy_engine import ToyEngine

from spec_decode_checks import Report
from spec_decode_checks._engines.emulation import inert_settings
from spec_decode_checks._model.scenario import ProfileRun, ReadBudget, TokenBudget
from spec_decode_checks._model.side import Setup, Side

SMALL = ["--quick", "--only", "greedy,bad-words", "--shrink-minutes", "0"]
LIMIT = "the compiled kernels of the emulated mi300x (torch references stood in for {})"
BOTH = LIMIT.format("_C.bad_words, _C.rms_norm, _C.score")


@pytest.fixture
def on_a_gpu(toy_arguments, monkeypatch, tmp_path):
    monkeypatch.setenv("INTERPRETED_VLLM_REFERENCES", str(tmp_path / "others"))
    return lambda fault=None: [*toy_arguments(fault), "--engine", "emulated_engine:Emulated"]


def test_every_form_of_the_verdict_names_the_gpu_and_its_references(cli, on_a_gpu):
    files = ["--json", "r.json", "--html", "r.html", "--junit", "r.xml"]
    status, out, _ = cli("run", *on_a_gpu(), *SMALL, *files)
    assert (status, out.splitlines()[-1].endswith(BOTH)) == (0, True)
    report = json.loads(Path("r.json").read_text())
    assert report["bounds"]["not_tested"][-1] == BOTH
    candidate = report["environment"]["candidate"]
    used = ["_C.bad_words", "_C.rms_norm"]
    assert candidate["emulation"] == {"gpu": "mi300x", "references": used}
    assert "INTERPRETED_VLLM_REFERENCES" not in candidate["variables"]
    assert BOTH in Report.read_json("r.json").reason
    assert BOTH in Path("r.html").read_text()
    skipped = ElementTree.parse("r.xml").find(".//*[@name='compiled-kernels']/skipped")
    assert skipped.get("message").endswith(BOTH)
    assert "_C.score" in Path("others").read_text(), "another reader's file is still written"


def test_recordings_keep_them(cli, on_a_gpu):
    assert cli("record", *on_a_gpu(), *SMALL[:3], "-o", "cand")[0] == 0
    toy = ["toy", "--engine", "emulated_engine:Emulated"]
    assert cli("record", *toy, "--candidate", "cand", "-o", "ref")[0] == 0
    status, out, _ = cli("compare", "ref", "cand")
    assert (status, out.splitlines()[-1].endswith(BOTH)) == (0, True)


def test_an_engine_that_dies_has_told_what_it_used(cli, on_a_gpu):
    status, out, _ = cli("run", *on_a_gpu("segfault"), *SMALL, "--json", "r.json")
    assert (status, "the emulated mi300x" in out) == (1, True)
    assert (
        "_C.bad_words" in Report.read_json("r.json").environment["candidate"].emulation.references
    )


@pytest.mark.parametrize("verb", [["run"], ["explore", "--minutes=1"]])
def test_ctrl_c_before_the_reference_starts_still_gives_a_report(cli, on_a_gpu, monkeypatch, verb):
    def press_ctrl_c(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("spec_decode_checks._session.record_reference", press_ctrl_c)
    status, out, _ = cli(*verb, *on_a_gpu(), *SMALL, "--json", "r.json")
    assert (status, "the run was interrupted" in out) == (130, True)
    assert Report.read_json("r.json").verdict == "inconclusive"


def test_an_exploration_names_them_once(cli, on_a_gpu):
    _, out, _ = cli("explore", *on_a_gpu(), *SMALL, "--minutes", "0.01")
    assert out.count("the emulated mi300x (torch references stood in for _C.") == 1


def test_an_engine_that_does_not_use_the_gpu_is_not_called_emulated(cli, on_a_gpu):
    on_the_cpu = ["--engine", "emulated_engine:OnTheCpu"]
    status, out, _ = cli("run", *on_a_gpu(), *on_the_cpu, *SMALL)
    assert (status, "the emulated" in out) == (0, False)


@pytest.mark.parametrize(
    ("dtype", "given", "expected"),
    [("float32", None, "ieee"), ("float32", "tf32", "tf32"), ("bfloat16", None, None)],
)
def test_float32_is_not_rounded_to_tf32(cli, toy_arguments, monkeypatch, dtype, given, expected):
    monkeypatch.delenv("TRITON_F32_DEFAULT", raising=False)
    if given:
        monkeypatch.setenv("TRITON_F32_DEFAULT", given)
    engine = ["--engine", "emulated_engine:OnTheCpu", "--json", "r.json"]
    assert cli("run", *toy_arguments(dtype=dtype), *engine, *SMALL)[0] == 0
    for setup in Report.read_json("r.json").environment.values():
        assert setup.variables.get("TRITON_F32_DEFAULT") == expected


@pytest.mark.parametrize(
    ("lora", "feature", "dtype", "advice"),
    [
        (None, "text", "bfloat16", "float32"),
        ("adapter", "text", "bfloat16", "float16"),
        (None, "no-float32", "bfloat16", "float16"),
        (None, "recurrent", "", "float16"),
        (None, "recurrent", "bfloat16", "float32"),
        (None, "no-float32", "float16", "settings that make runs repeatable"),
    ],
)
def test_the_advice_against_noise_is_one_that_the_engine_can_follow(lora, feature, dtype, advice):
    def side(config):
        engine = ToyEngine("toy", config, noise=2.0)
        driver = Described(engine, bool(config), {feature}, setup=Setup(dtype=dtype))
        return dataclasses.replace(launcher(ToyEngine, config), open=lambda: driver)

    report = compared(side(None), side({"length": 3}), ["greedy"], quick=True, lora=lora)
    assert row(report, "noise-floor").detail.endswith(f"too large to judge: use {advice}")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_cpus_profile_run_is_not_a_gpus(device):
    class Budgeted(Described):
        def run(self, scenario):
            if scenario == (ReadBudget(),):
                sizes = {"scheduler_tokens": 16, "runner_tokens": 16, "peak_verified": 16}
                return (TokenBudget(max_sequences=4, **sizes),)
            return () if scenario == (ProfileRun(),) else super().run(scenario)

    def side(config):
        driver = Budgeted(
            ToyEngine("toy", config), bool(config), {"token-budget"}, setup=Setup(device=device)
        )
        return dataclasses.replace(launcher(ToyEngine, config), open=lambda: driver)

    report = compared(side(None), side({"length": 3}), ["token-budget"], quick=True)
    report.assert_lossless()
    assert ("second sampler pass" in report.reason) == (device == "cpu")


@pytest.mark.parametrize(
    ("engine", "option", "variable", "status"),
    [
        ("Emulated", "--candidate-env", "VLLM_ROCM_USE_AITER=1", 3),
        ("Emulated", "--reference-env", "VLLM_USE_DEEP_GEMM=0", 3),
        ("Emulated", "--candidate-env", "EXECUTE_IN=/opt/aiter", 0),
        ("OnTheCpu", "--candidate-env", "VLLM_ROCM_USE_AITER=1", 0),
    ],
)
def test_a_setting_for_what_the_emulator_hides_is_not_lossless(
    cli, on_a_gpu, engine, option, variable, status
):
    own = ["--engine", f"emulated_engine:{engine}", option, variable]
    code, out, _ = cli("run", *on_a_gpu(), *own, *SMALL)
    assert (code, f"{variable.partition('=')[0]} does nothing" in out) == (status, status == 3)


@pytest.mark.parametrize(
    ("kwargs", "names"),
    [
        ({"kernel_config": {"enable_flashinfer_autotune": True}}, ["enable_flashinfer_autotune"]),
        ({"compilation_config": {"mode": 3, "pass_config": {}}}, ["mode", "pass_config"]),
        ({"compilation_config": {"cudagraph_mode": "FULL"}, "logprobs_mode": "raw_logits"}, []),
        ({"moe_backend": "aiter_mega_moe"}, ["moe_backend=aiter_mega_moe"]),
        ({"mm_encoder_attn_backend": "ROCM_AITER_FA"}, ["mm_encoder_attn_backend=ROCM_AITER_FA"]),
        ({"ir_op_priority": {"rms_norm": ["aiter", "native"]}}, ["rms_norm=['aiter', 'native']"]),
        ({"compilation_config": {"backend": "inductor"}}, ["backend=inductor"]),
        ({"moe_backend": "triton", "tokenizer": "org/cute-model"}, []),
    ],
)
def test_so_is_an_argument_at_any_depth_unless_both_sides_have_it(kwargs, names):
    assert inert_settings(Side(), Side(kwargs=kwargs)) == names
    assert inert_settings(Side(kwargs=kwargs), Side(kwargs=kwargs | {"seed": 1})) == []


def test_so_is_a_backend_of_the_drafter():
    drafter = {"method": "mtp", "moe_backend": "aiter"}
    assert inert_settings(Side(), Side(speculative_config=drafter)) == ["moe_backend=aiter"]
