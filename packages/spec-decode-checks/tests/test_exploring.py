"""Generated scenarios find what no check was aimed at, and nothing in a right engine."""

import json
from pathlib import Path

import pytest
from in_process import ids, launcher
from mendable_engines import Mendable
from msgspec.structs import replace
from noisy_engines import BFLOAT16

from spec_decode_checks._explore import explore
from spec_decode_checks._run import make_workload
from spec_decode_checks._search.explorer import Explorer
from spec_decode_checks._session import Session, TriageOptions
from spec_decode_checks._sides import Sides


def first_round(fault=None, *, seed=0, skip=(), tokens=12_000, **kwargs):
    """By work and not by time, so that a slow machine explores no less."""
    sides = (
        launcher(Mendable, **kwargs),
        launcher(Mendable, {"length": 3, "fault": fault}, **kwargs),
    )
    workload = make_workload(sampled_tokens=2 * tokens, seed=seed, skip=skip)
    triage_options = TriageOptions(shrink_minutes=10)
    return explore(
        Session(*sides, triage_options=triage_options), workload, 60, is_done=lambda causes: True
    )


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("repetition", "wrong-token-repetition-penalty"),
        ("allowed-at-bonus", "wrong-token-allowed-token-ids-bonus"),
        ("overshoot", "wrong-ending-late-max-tokens"),
    ],
)
def test_it_gives_a_fault_the_id_that_a_run_gives(fault, expected):
    assert expected in ids(first_round(fault))


class CutsItsLists(Mendable):
    def _complete(self, request, batch):
        return super()._complete(replace(request, stop=request.stop[:256]), batch)


class FillsOneBuffer(Mendable):
    def _complete(self, request, batch):
        is_full = len(request.stop) < 128 and len("".join(request.stop)) > 2048
        return super()._complete(replace(request, stop=()) if is_full else request, batch)


@pytest.mark.parametrize("engine", [CutsItsLists, FillsOneBuffer])
def test_a_list_that_is_cut_short_is_found_and_named(engine):
    sides = launcher(Mendable), launcher(engine, {"length": 3})
    workload = make_workload(sampled_tokens=24_000, only=["greedy", "stop-strings"])
    session = Session(*sides, triage_options=TriageOptions(shrink_minutes=10))
    report = explore(session, workload, 60, is_done=lambda causes: True)
    assert {tuple(finding.needs) for finding in report.findings} == {("long-list", "stop")}


@pytest.mark.parametrize("has_a_server", [False, True])
def test_a_server_gets_no_long_list(has_a_server):
    explorer = Explorer(make_workload(), has_a_server)
    assert explorer._novel({"long lists": 1}, set()) == (set() if has_a_server else {"long lists"})


def test_a_right_engine_is_lossless_despite_noise():
    report = first_round(**BFLOAT16)
    report.assert_lossless()
    assert "pairs of conditions" in str(report)


def test_skip_leaves_a_checks_parameters_out():
    first_round("repetition", skip=["penalties"], tokens=5000).assert_lossless()


def test_the_seed_decides_the_scenarios(monkeypatch):
    compare, seen = Session.compare, []

    def watched(*args):
        judged = compare(*args)
        seen.append([scenario_run.scenario for scenario_run in judged.candidate.scenario_runs])
        return judged

    monkeypatch.setattr(Session, "compare", watched)
    for seed in (1, 1, 2):
        first_round(seed=seed, tokens=1000)
    assert seen[0] == seen[1] != seen[2]


def test_steering_meets_more_pairs_than_chance(monkeypatch):
    def pairs():
        explorer = Explorer(make_workload())
        for _ in range(300):
            explorer._novel({str(tag): 0.3 / (1 + tag // 4) for tag in range(32)}, set())
        return len(explorer._tried)

    steered = pairs()
    monkeypatch.setattr("spec_decode_checks._search.explorer._PROPOSALS", 1)
    assert steered > pairs()


def test_it_goes_on_past_a_crash_to_another_bug():
    def has_both(causes):
        rounds.append({cause.id for cause in causes})
        return len(rounds[-1]) == 2 or len(rounds) == 4

    rounds, config = [], {"length": 3, "fault": "repetition", "also": "crash-beside-a-stop"}
    sides = Sides(model="toy", speculative_config=config, engine=Mendable).both()
    workload, triage_options = make_workload(sampled_tokens=8000), TriageOptions(shrink_minutes=10)
    report = explore(Session(*sides, triage_options=triage_options), workload, 60, is_done=has_both)
    assert {finding.kind for finding in report.findings} == {"crash", "wrong token"}


def test_the_command_passes_on_what_is_known(cli, mendable_arguments):
    arguments = ["explore", *mendable_arguments("rank"), "--minutes", "0.05", "--known", "k.toml"]
    status, _, progress = cli(*arguments, "--update-known", "--reproducers=.", "--json=r.json")
    assert (status, progress.count("] found wrong-rank\n")) == (0, 1)
    [finding] = json.loads(Path("r.json").read_text())["findings"]
    assert (finding["check"], Path("wrong-rank.py").exists()) == ("explore", True)
    assert finding["replay"].startswith("spec-decode-checks explore toy")
