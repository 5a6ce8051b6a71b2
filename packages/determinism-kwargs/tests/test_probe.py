"""The probe's reasoning, on scripted measurements. The real engine is in the repository's tests."""

import json

import pytest

from determinism_kwargs import DeterminismWarning, determinism_kwargs
from determinism_kwargs._cli.reports import print_probe
from determinism_kwargs._measure.candidates import candidates_for
from determinism_kwargs._measure.gaps import gap_between
from determinism_kwargs._measure.investigation import ExperimentError
from determinism_kwargs._measure.probe import Probe


def step(token, top):
    return {"token": token, "top": list(top.items())}


class TestGap:
    def test_is_the_largest_over_all_listed_tokens_in_either_direction(self):
        a, b = [[step(1, {1: -1.0, 2: -2.0})]], [[step(1, {1: -1.25, 2: -1.5})]]
        assert gap_between(a, b) == gap_between(b, a) == (0.5, 0)
        assert gap_between(a, a) == (0, 0)

    def test_a_token_missing_on_one_side_counts_at_its_least(self):
        a, b = [[step(1, {1: -1.0, 2: -2.0})]], [[step(1, {1: -1.0, 3: -5.0})]]
        assert gap_between(a, b) == (3.0, 0)

    def test_stops_where_the_contexts_part(self):
        a = [[step(1, {1: -1.0, 2: -1.5}), step(7, {7: -0.5})]]
        b = [[step(2, {1: -1.5, 2: -1.0}), step(8, {8: -9.0})]]
        assert gap_between(a, b) == (0.5, 1)


def make(cures, engine_kwargs=None, *, fault=None, level="strict", price_needless=False):
    """A probe of an engine in which each source of variance lasts until its cure is set."""

    def boot(kwargs, env, *, second):
        if fault:
            fault(kwargs)
        present = {f"{name}={value}" for name, value in (kwargs | env).items()}
        gaps = {source: 0.25 * (cure not in present) for source, cure in cures.items()}
        return {
            "reference": [[step(1, {1: -1 - second * gaps.get("boots", 0)})]],
            "gaps": {s: (gaps.get(s, 1e-6), 0) for s in ("repeats", "batch", "chunking")},
            "skipped": {"prefix_cache": "no hit"},
            "tokens_per_second": 100 if "max_num_seqs=1" in present else 400,
        }

    return Probe(
        "model",
        engine_kwargs or {},
        platform="rocm",
        candidates=candidates_for("rocm", level),
        boot=boot,
        tolerance=1e-4,
        price_needless=price_needless,
    )


def run(*arguments, **options):
    probe = make(*arguments, **options)
    probe.run()
    report = json.loads(json.dumps(probe.report()))
    return report, {setting["name"]: setting for setting in report["settings"]}


def failing_with(name, error):
    def fault(kwargs):
        if name in kwargs:
            raise error

    return fault


def test_reports_each_setting_with_its_gaps_and_cost(capsys):
    report, settings = run({"batch": "max_num_seqs=1"}, price_needless=True)
    assert (report["status"], report["kwargs"], report["env"]) == ("found", {"max_num_seqs": 1}, {})
    assert report["boots"] == 4 + 7
    assert len(settings) == 8
    print_probe(report)
    lines = {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}
    assert lines > {
        "Batch composition 0.25 0",
        "Prefix-cache hits - (no hit) - (no hit)",
        "max_num_seqs=1 needed 0.25 1e-06 x0.25",
        "async_scheduling=False needless 1e-06 1e-06 x1.00",
        "Needed: max_num_seqs=1. The largest gap falls from 0.25 to 1e-06, "
        "and the tolerance is 0.0001.",
    }


@pytest.mark.parametrize(("dtype", "cure"), [("float32", "env"), ("bfloat16", "kwargs")])
def test_a_small_gap_in_float32_is_first_put_down_to_tf32(dtype, cure):
    def boot(kwargs, env, *, second):
        is_exact = "TRITON_F32_DEFAULT" in env or "max_num_seqs" in kwargs
        gaps = {"batch": (1e-6 if is_exact else 2e-3, 0)}
        return {
            "reference": [[step(1, {1: -1})]],
            "gaps": gaps,
            "skipped": {},
            "tokens_per_second": 1,
        }

    options = {"candidates": candidates_for("cuda", "strict"), "boot": boot, "tolerance": 1e-4}
    probe = Probe("model", {"dtype": dtype}, platform="cuda", price_needless=False, **options)
    probe.run()
    report = probe.report()
    assert ([key for key in ("env", "kwargs") if report[key]], report["boots"]) == ([cure], 4)


def test_finds_unexpected_cures_among_arguments_and_variables():
    report, _ = run({"boots": "enforce_eager=True", "batch": "VLLM_ROCM_USE_SKINNY_GEMM=0"})
    assert report["kwargs"] == {"enforce_eager": True}
    assert report["env"] == {"VLLM_ROCM_USE_SKINNY_GEMM": "0"}


def test_batch_invariance_is_tried_first_when_asked_for():
    report, _ = run({"batch": "VLLM_BATCH_INVARIANT=1"}, level="batch-invariant")
    assert (report["kwargs"], report["env"]) == ({}, {"VLLM_BATCH_INVARIANT": "1"})
    assert not any("max_num_seqs" in trial["settings"] for trial in report["trials"])


def test_says_when_nothing_is_needed():
    report, settings = run({})
    assert (report["status"], report["kwargs"], report["boots"]) == ("nothing-needed", {}, 2)
    assert {setting["verdict"] for setting in settings.values()} == {"needless"}


def test_says_when_nothing_suffices(capsys):
    report, _ = run({"repeats": "no cure"})
    assert (report["status"], report["kwargs"]) == ("nothing-suffices", {})
    print_probe(report)
    assert "a gap of 0.25 remains, in repeats" in capsys.readouterr().out


def test_any_fixed_budget_settles_chunking():
    assert run({"chunking": "no cure"})[0]["kwargs"] == {"max_num_batched_tokens": 8192}
    report, settings = run({"chunking": "no cure"}, {"max_num_batched_tokens": 64})
    assert report["status"] == "nothing-needed"
    assert report["trials"][0]["gaps"]["chunking"] == 0.25
    assert settings["max_num_batched_tokens"]["verdict"] == "given"


def test_works_on_top_of_the_users_settings_and_says_what_it_replaced(monkeypatch):
    monkeypatch.setenv("VLLM_ROCM_USE_SKINNY_GEMM", "0")
    mine = {"enforce_eager": True, "max_num_seqs": 8, "hf_token": "a-secret"}
    report, settings = run({"batch": "max_num_seqs=1", "boots": "enforce_eager=True"}, mine)
    assert report["kwargs"] == {"max_num_seqs": 1}
    assert "in place of max_num_seqs=8" in settings["max_num_seqs"]["note"]
    assert settings["enforce_eager"]["verdict"] == "given"
    assert settings["VLLM_ROCM_USE_SKINNY_GEMM"]["verdict"] == "given"
    assert "a-secret" not in json.dumps(report)


def test_a_crash_keeps_what_was_measured():
    crash = failing_with("max_num_seqs", ExperimentError("the engine died."))
    report, settings = run({"batch": "max_num_seqs=1"}, fault=crash)
    assert report["status"] == "failed"
    assert report["error"].startswith("With max_num_seqs=1, the engine died.")
    assert report["trials"][0]["gaps"]["batch"] == 0.25
    assert settings["max_num_seqs"]["verdict"] == "undecided"


def test_a_crash_of_a_needless_setting_leaves_the_answer_standing():
    crash = failing_with("attention_backend", ExperimentError("the engine died."))
    report, settings = run({"batch": "max_num_seqs=1"}, fault=crash, price_needless=True)
    assert report["status"] == "found"
    assert "the engine died" in settings["attention_backend"]["note"]
    assert settings["enforce_eager"]["throughput_ratio"] == 1


def test_the_report_is_usable_before_every_boot(tmp_path, capsys):
    probe = make({"batch": "enforce_eager=True"})
    reports = []
    probe.on_progress = lambda message: reports.append(probe.report())
    probe.run()
    for report in reports:
        assert report["status"] == "interrupted"
        print_probe(report)
    assert "will do; some of it may be needless" in capsys.readouterr().out
    (tmp_path / "partial.json").write_text(json.dumps(reports[-1]))
    with pytest.warns(DeterminismWarning) as caught:
        assert determinism_kwargs("rocm", file=tmp_path / "partial.json")["enforce_eager"]
    assert "unfinished" in str(caught[0].message)
