"""A finding becomes small, says what it needs, and has an id that only its cause decides."""

import pytest
from in_process import compared, ids, launcher, row, shrunk
from toy_engine import ToyEngine

from spec_decode_checks._model.errors import EngineCrash
from spec_decode_checks._model.scenario import submits
from spec_decode_checks._run import make_workload, run
from spec_decode_checks._session import Session, TriageOptions

OTHER_PROMPTS = ["one two one two one", "the cat sat on the mat, the cat", "zzz yyy zzz", "abcabc"]


def test_it_says_what_is_needed_and_what_is_not():
    report = shrunk("min-tokens-at-bonus", ["min-tokens"])
    [finding] = report.findings
    assert finding.conditions == (
        "needs min_tokens and a stop token; only at the bonus position; also alone in a batch; "
        "also without logprobs"
    )
    [submit] = finding.scenario
    assert len(submit.request.prompt) + submit.request.max_tokens < 16
    assert "recurs:  5 of 5 times in a fresh engine" in str(report)
    assert "temperature=0.0" in str(report)


# Users keep these in files, so none may ever change.
@pytest.mark.parametrize(
    ("fault", "check", "expected"),
    [
        ("near-miss", "greedy", "wrong-token"),
        ("rank", "logprobs", "wrong-rank"),
        ("repetition", "penalties", "wrong-token-repetition-penalty"),
        ("allowed-at-bonus", "allowed-tokens", "wrong-token-allowed-token-ids-bonus"),
        ("min-tokens-at-bonus", "min-tokens", "wrong-token-min-tokens-stop-token-ids-bonus"),
        ("stop-inside-block", "stop-strings", "wrong-ending-late-stop"),
        ("overshoot", "max-tokens", "wrong-ending-late-max-tokens"),
        ("overshoot", "max-model-len", "wrong-ending-late-context-end"),
        ("resample", "sampling", "wrong-distribution-lenient"),
    ],
)
def test_an_id_survives_another_seed_and_other_prompts(fault, check, expected):
    assert ids(shrunk(fault, [check])) == {expected}
    assert ids(shrunk(fault, [check], seed=7, prompts=OTHER_PROMPTS)) == {expected}


def test_an_id_survives_the_rewording_of_a_crash(cli, mendable_arguments):
    for wording in ("no slot", "slot is missing:"):
        arguments = mendable_arguments("crash-beside-a-stop", wording=wording)
        out = cli("run", *arguments, "--quick", "--only", "stop-strings")[1]
        assert wording in out
        assert "id:      crash-keyerror-pair-neighbours-stop\n" in out
        assert "in a batch of 2\n" in out


def test_a_crash_that_earlier_trials_prepared_keeps_one_of_them(cli, mendable_arguments):
    out = cli("run", *mendable_arguments("crash-after-a-stop"), "--quick", "--only=stop-strings")[1]
    assert out.count("id:  ") == 1
    assert "id:      crash-keyerror-generate-history-stop\n" in out
    assert "recurs:  3 of 3 times in a fresh engine" in out


class RemembersSilentStops(ToyEngine):
    """A run asks the reference for logprobs, which keeps it from this crash."""

    met = 0

    def generate(self, requests):
        self.met += any(request.stop and not request.logprobs for request in requests)
        if self.met > 1:
            raise EngineCrash("KeyError in generate: a second stop")
        return super().generate(requests)


@pytest.mark.parametrize("reference", [ToyEngine, RemembersSilentStops])
def test_such_a_crash_is_the_engines_if_the_reference_has_it(reference):
    sides = launcher(reference), launcher(RemembersSilentStops, {"length": 3})
    session = Session(*sides, triage_options=TriageOptions(shrink_minutes=10))
    report = run(session, make_workload(only=["stop-strings", "two-boundaries"], quick=True))
    is_shared = reference is RemembersSilentStops
    [finding] = report.engine_bugs if is_shared else report.findings
    assert finding.id == "crash-keyerror-generate-history-stop"
    assert report.verdict == ("inconclusive" if is_shared else "broken")


def test_two_bugs_in_one_check_are_two_findings():
    report = shrunk("repetition", ["penalties"], also="frequency-ignored")
    assert ids(report) == {"wrong-token-repetition-penalty", "wrong-token-frequency-penalty"}


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("one-percent", "wrong-raw-logprobs"),
        ("allowed-at-bonus", "wrong-token-allowed-token-ids-bonus"),
    ],
)
def test_one_bug_that_shows_in_several_ways_is_one_finding(fault, expected):
    report = shrunk(fault, ["logprobs", "penalties", "allowed-tokens"])
    assert ids(report) == {expected}
    assert "(see " in row(report, "penalties").detail


@pytest.mark.parametrize(
    ("fault", "others"), [(None, set()), ("resample", {"wrong-distribution-lenient"})]
)
def test_a_wrong_distribution_is_a_finding_only_if_no_other_explains_it(fault, others):
    report = shrunk(fault, ["penalties", "sampling"], also="frequency-reversed")
    assert row(report, "sampling").status == "failed"
    assert ids(report) == {"wrong-token-frequency-penalty", *others}


def test_wrong_logprobs_do_not_hide_a_wrong_choice():
    report = shrunk("one-percent", ["logprobs", "penalties"], also="frequency-ignored")
    assert ids(report) == {"wrong-raw-logprobs", "wrong-token-frequency-penalty"}


def test_a_fault_of_the_batch_keeps_one_neighbour():
    [finding] = shrunk("neighbours-penalty", ["penalties"]).findings
    assert finding.needs == ["neighbours"]
    penalties = [submit.request.presence_penalty for submit in submits(finding.scenario)]
    assert sorted(map(bool, penalties)) == [False, True]


def test_a_fault_of_the_past_keeps_the_request_that_caused_it():
    [finding] = shrunk("stale-after-a-bias", ["logit-bias"]).findings
    [[cause]] = finding.earlier
    assert (finding.needs, bool(cause.request.logit_bias)) == (["history"], True)


def test_when_the_time_runs_out_the_finding_stays_and_says_so():
    [finding] = shrunk("min-tokens-at-bonus", ["min-tokens"], minutes=1e-9).findings
    assert finding.conditions.endswith("the time ran out: raise --shrink-minutes")
    assert not finding.recurrence


def test_an_id_is_estimated_without_an_engine():
    sides = launcher(ToyEngine), launcher(ToyEngine, {"length": 3, "fault": "min-tokens-at-bonus"})
    [finding] = compared(*sides, ["min-tokens"], quick=True).findings
    assert finding.id == "wrong-token-min-tokens-stop-token-ids-bonus"
    assert finding.conditions.startswith("seen with min_tokens")
