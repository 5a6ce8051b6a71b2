"""`explore` varies an engine's settings, and says which of them a fault needs."""

import dataclasses
import re
from collections import Counter
from typing import ClassVar

import pytest
from in_process import launcher
from msgspec.structs import replace
from toy_engine import ToyEngine

from spec_decode_checks._engines.blocking import BlockingDriver
from spec_decode_checks._engines.launch import Launcher
from spec_decode_checks._engines.offline.vllm.settings import SETTINGS
from spec_decode_checks._explore import explore
from spec_decode_checks._model.errors import EngineCrash, RefusedArguments
from spec_decode_checks._model.requests import Refusal, is_deterministic
from spec_decode_checks._model.settings import Setting, with_settings
from spec_decode_checks._model.side import Capabilities, EngineInfo, Identity, Setup, Side
from spec_decode_checks._model.workload import Thresholds
from spec_decode_checks._run import make_workload, run
from spec_decode_checks._search.crashes import CrashShrinker
from spec_decode_checks._search.draws import DrawShrinker
from spec_decode_checks._search.settings import SettingsDraw
from spec_decode_checks._session import Session, TriageOptions


class Tunable(ToyEngine):
    def __init__(self, model, config, policy="fcfs", chunk=0, graphs=False, kernel=None):
        if chunk == 1:
            raise RefusedArguments("chunk must be 2 or more")
        needs = (config or {}).get("needs", {})
        has_all = {"policy": policy, "chunk": chunk, **(config or {})}.items() >= needs.items()
        super().__init__(model, config and config | ({} if has_all else {"fault": None}))
        self.is_prioritized, self.kernel = policy == "priority", kernel
        self.speculates = bool(config)
        if self.fault == "no-boot":
            raise EngineCrash("KeyError in schedule: 0")


class WithSettings(Launcher):
    settings: ClassVar = {
        "policy": Setting(("priority",), 0.6, ("max-tokens", "bad-words")),
        "chunk": Setting((1, 4), 0.6),
        "graphs": Setting((True,), 0.6),
        "speculative_config.length": Setting((2,), 0.3, overrides=True),
    }


def explored(rounds=16, given=None, floor=None, **config):
    def open_as(side):
        booted.append(side.kwargs)
        return BlockingDriver(
            Tunable("toy", side.speculative_config, **side.kwargs), bool(side.speculative_config)
        )

    def side(config):
        plain = launcher(Tunable, config, **given or {})
        return WithSettings(**vars(dataclasses.replace(plain, open_as=open_as)))

    def is_done(causes):
        seen.append(causes)
        return bool(causes and not floor) or len(seen) == rounds

    booted, seen = [], []
    sides = side(None), side({"length": 3, **config})
    thresholds, triage = Thresholds(min_acceptance=floor), TriageOptions(shrink_minutes=10)
    session = Session(*sides, thresholds=thresholds, triage_options=triage)
    return explore(
        session, make_workload(sampled_tokens=5000, quick=True), 60, is_done=is_done
    ), booted


@pytest.mark.parametrize(
    ("fault", "needs", "expected"),
    [
        ("overshoot", {"policy": "priority"}, "wrong-ending-late-max-tokens-policy"),
        (
            "raise",
            {"policy": "priority", "chunk": 4},
            "crash-indexerror-misbehave-bad-words-chunk-policy",
        ),
        ("no-boot", {"chunk": 4}, "crash-keyerror-schedule-chunk"),
    ],
)
def test_a_fault_is_shrunk_to_the_settings_that_it_needs(fault, needs, expected, monkeypatch):
    def misbehave(self):
        if self.fault == "raise":
            raise EngineCrash("IndexError in misbehave: bad word")

    monkeypatch.setattr(Tunable, "_misbehave", misbehave)
    [finding] = explored(fault=fault, needs=needs)[0].findings
    assert finding.id == expected
    for name, value in needs.items():
        assert f"{name}={value!r}" in finding.conditions
        assert name in finding.replay
    assert "graphs" not in finding.replay + finding.conditions


def test_a_crash_that_never_recurs_is_not_said_to_need_every_setting(monkeypatch):
    def misbehave(self):
        if self.fault and self.is_prioritized and not is_over:
            raise EngineCrash("IndexError in misbehave: bad word")

    is_over = []  # once the crash has its name
    monkeypatch.setattr(CrashShrinker, "make_small", lambda _: iter(is_over.append(1) or ()))
    monkeypatch.setattr(Tunable, "_misbehave", misbehave)
    [finding] = explored(fault="raise")[0].findings
    assert finding.recurrence.times == 0
    assert "policy" not in finding.id
    assert re.search("seen with [^;]*policy", finding.conditions)


def losing_a_penalty(monkeypatch, is_lost):
    """Beside a request with a bias, which the reference is not sent along with it."""

    def generate(self, requests):
        if self.is_prioritized and any(request.logit_bias for request in requests):
            requests = [
                replace(r, frequency_penalty=0.0) if is_lost(self, r) else r for r in requests
            ]
        return ToyEngine.generate(self, requests)

    monkeypatch.setattr(Tunable, "generate", generate)
    return explored()[0]


def test_a_fault_that_the_reference_has_in_the_same_batch_is_the_engines(monkeypatch):
    report = losing_a_penalty(monkeypatch, lambda engine, request: is_deterministic(request))
    assert (report.verdict, report.findings) == ("inconclusive", [])
    assert all("frequency_penalty" in bug.needs for bug in report.engine_bugs)
    assert report.engine_bugs
    assert "a bug of the engine" in report.reason


@pytest.mark.parametrize("is_shared", [True, False])
def test_so_is_a_wrong_distribution_that_no_one_request_shows(monkeypatch, is_shared):
    def is_lost(engine, request):
        return (is_shared or engine.speculates) and not is_deterministic(request)

    monkeypatch.setattr(DrawShrinker, "_race", lambda *_: None)  # it would take long to give up
    report = losing_a_penalty(monkeypatch, is_lost)
    assert report.verdict == ("inconclusive" if is_shared else "broken")
    [finding] = report.engine_bugs if is_shared else report.findings
    assert finding.kind == "wrong distribution"


@pytest.mark.parametrize("fault", ["wrong", "crash"])
def test_a_kernel_that_would_fail_both_sides_alike_is_a_bug_of_the_engine(fault, monkeypatch):
    def generate(self, requests):
        if self.kernel and fault == "crash" and any(request.bad_words for request in requests):
            raise EngineCrash("IndexError in kernel: bad word")
        if self.kernel and fault == "wrong":
            requests = [replace(request, bad_words=()) for request in requests]
        return ToyEngine.generate(self, requests)

    row = Setting(("fast",), 1, ("bad-words",), instead={})
    monkeypatch.setattr(WithSettings, "settings", {"kernel": row})
    monkeypatch.setattr(Tunable, "generate", generate)
    report = explored()[0]
    assert report.findings == []
    [bug] = report.engine_bugs
    assert bug.id.endswith("bad-words-kernel")


def test_a_setting_brings_others_and_may_be_a_variable(monkeypatch):
    monkeypatch.setenv("TOY_GIVEN", "1")
    rows = {
        "TOY_FAST": Setting(("1",), 1, brings={"chunk": 4, "policy": "priority"}),
        "TOY_GIVEN": Setting(("0",), 1),
        "chunk": Setting((2,), 0),
        "policy": Setting(("priority",), 0),
    }
    side = Side(kwargs={"policy": "fcfs"})
    draw = SettingsDraw(rows, [side], 0)
    draw.engine = "started"
    started = with_settings(side, draw.next())
    assert (started.env, started.kwargs) == ({"TOY_FAST": "1"}, {"policy": "fcfs", "chunk": 4})


@pytest.mark.parametrize(
    ("gpus", "given", "expected"),
    [
        (1, {}, {(1, 1, 1)}),
        (2, {}, {(1, 1, 1), (2, 1, 1), (1, 2, 1), (1, 1, 2)}),
        (2, {"tensor_parallel_size": 2}, {(2, 1, 1)}),
        (4, {"tensor_parallel_size": 2}, {(2, 1, 1), (2, 2, 1), (2, 1, 2)}),
    ],
)
def test_vllm_gets_all_the_parallelism_that_the_gpus_allow_and_no_more(gpus, given, expected):
    side = Side(kwargs=given)
    draw = SettingsDraw(SETTINGS, [side], 0)
    draw.engine = Identity(
        info=EngineInfo(name="vLLM", model="twin", max_model_len=512),
        capabilities=Capabilities(
            features=frozenset(), speculates=False, top_logprobs=5, listed_logprobs=5
        ),
        probes=(),
        first_logprobs=(),
        setup=Setup(variables={"INTERPRETED_VLLM": f"gpu=h100,gpus={gpus}"}),
    )
    names = [f"{way}_parallel_size" for way in ("tensor", "pipeline", "prefill_context")]
    started = [with_settings(side, draw.next()).kwargs for _ in range(150)]
    assert {tuple(kwargs.get(name, 1) for name in names) for kwargs in started} == expected


def test_a_refused_setting_is_no_finding_and_a_given_one_stays():
    report, booted = explored(5, given={"policy": "fcfs"})
    report.assert_lossless()
    assert "values of settings" in report.checks[1].detail
    assert {kwargs["policy"] for kwargs in booted} == {"fcfs"}
    assert {kwargs.get("chunk") for kwargs in booted} >= {1, 4}


@pytest.mark.parametrize(("reason", "rare"), [("chunk must be 2", {"chunk"}), ("no", set())])
def test_a_refusal_does_not_make_the_settings_beside_its_cause_rare(reason, rare):
    rows = {name: Setting((1,), 0.6) for name in ("chunk", *(f"other{n}" for n in range(7)))}
    draw = SettingsDraw(rows, [Side()], 0)
    draw.engine = "started"
    draw.refused(dict.fromkeys(rows, 1), reason)
    counts = Counter(name for _ in range(200) for name in draw.next())
    assert {name for name in rows if counts[name] < 75} == rare


def test_settings_with_which_the_candidate_did_not_start_are_not_counted_as_explored(monkeypatch):
    rows = {"chunk": Setting((4,), 1), "graphs": Setting((True,), 1)}
    monkeypatch.setattr(WithSettings, "settings", rows)
    report = explored(fault="no-boot", needs={"chunk": 4})[0]
    assert report.verdict == "broken"
    assert "values of settings" not in report.checks[1].detail
    assert not [note for note in report.notes if "candidate" in note]


def test_other_settings_neither_measure_nor_excuse_the_acceptance():
    rate = explored(rounds=1)[0].acceptance["greedy"].rate
    report = explored(rounds=6, floor=(rate.value + rate.high) / 2)[0]
    assert (report.verdict, report.acceptance["greedy"].rate) == ("inconclusive", rate)
    assert "the floor is" in report.reason
    assert explored(rounds=6, floor=0.99)[0].reason == "failed: acceptance"


def test_a_clean_round_does_not_explain_what_another_saw(monkeypatch):
    def complete(self, request, batch):
        if self.is_prioritized and (request.logprobs or request.logit_bias):
            return Refusal("no logprobs and no bias")
        return ToyEngine._complete(self, request, batch)

    def score(self, pairs, top):
        blind = [Refusal("no logprobs")] * len(pairs)
        return blind if self.is_prioritized else ToyEngine.score(self, pairs, top)

    monkeypatch.setattr(Tunable, "_complete", complete)
    monkeypatch.setattr(Tunable, "score", score)
    report = explored(12, fault="near-miss", needs={"policy": "priority"})[0]
    assert report.verdict == "inconclusive"
    assert re.search(r"tokens differ.*; seen with .*policy='priority'", report.reason)


@pytest.mark.parametrize(("place", "ids"), [("profile_run", 1), ("load_model", 0)])
def test_a_start_that_fails_on_both_sides_is_a_bug_once_the_model_runs(monkeypatch, place, ids):
    def start(self, model, config, chunk=0, **others):
        if chunk == 4:
            side, address = ("branch", "0x5fa") if config else ("base", "0xe1b")
            summary = f"KeyError in shrink: {address} at /{side}/ops.py:7: illegal memory access"
            raise EngineCrash(
                f"{summary}: it loads near {side}", f'  File "runner.py", line 1, in {place}\n'
            )
        usual(self, model, config, chunk=chunk, **others)

    usual = Tunable.__init__
    monkeypatch.setattr(Tunable, "__init__", start)
    report = explored(rounds=6)[0]
    assert (report.verdict, report.findings) == ("lossless", [])
    assert [bug.id for bug in report.engine_bugs or ()] == ["crash-keyerror-shrink-chunk"] * ids
    assert any("KeyError" in note for note in report.notes) != ids


def test_a_crash_of_both_sides_at_other_addresses_is_stored_as_releases_stored_it():
    class Strays(ToyEngine):
        def _misbehave(self):
            address = "0x5fa" if self.length else "0xe1b"
            raise EngineCrash(f"IndexError in read: {address} at /tmp/a/ops.py")

    session = Session(launcher(Strays), launcher(Strays, {"length": 3}))
    report = run(session, make_workload(only=["bad-words"], quick=True))
    assert (report.findings, len(report.engine_bugs)) == ([], 1)
    stored = session.judged.reference.shared_crashes
    assert stored == ["IndexError in read: NxNfa at /tmp/a/ops.py"]
