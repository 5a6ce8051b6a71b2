"""Whole runs on the toy engine: faults are caught, noise is not, and doubt is said."""

import pytest
from in_process import row
from noisy_engines import BFLOAT16

from spec_decode_checks._model.workload import Thresholds


def test_a_correct_engine_is_lossless_and_says_what_was_covered(toy_report):
    report = toy_report()
    report.assert_lossless()
    for name in ("penalties", "allowed-tokens", "logit-bias", "stop-tokens", "max-tokens"):
        assert "hit at every offset, 0 to 3" in row(report, name).detail
    assert row(report, "structured-output").status == "unsupported"
    assert "no grammar" in row(report, "structured-output").detail
    assert row(report, "token-budget").status == "unsupported"
    coverage = report.coverage
    assert coverage.tokens > coverage.accepted > coverage.bonus > 0 < coverage.rejected


def test_bfloat16_noise_passes_and_its_flips_are_reported_with_their_margin(toy_report):
    report = toy_report(**BFLOAT16)
    report.assert_lossless()
    assert max(report.noise.largest_gaps.values()) >= 0.25
    assert "flipped by noise (margin up to 0." in row(report, "penalties").detail


@pytest.mark.parametrize(
    ("fault", "check", "kind"),
    [
        ("near-miss", "greedy", "wrong token"),
        ("one-percent", "logprobs", "wrong raw_logprobs"),
        ("rank", "logprobs", "wrong rank"),
        ("extra-logprobs", "logprobs", "wrong number of logprobs"),
        ("penalties-miss-the-block", "penalties", "wrong token"),
        ("repetition", "penalties", "wrong token"),
        ("allowed-at-bonus", "allowed-tokens", "wrong token"),
        ("min-tokens-at-bonus", "min-tokens", "wrong token"),
        ("stop-inside-block", "stop-tokens", "wrong ending"),
        ("stop-inside-block", "stop-strings", "wrong ending"),
        ("stop-inside-block", "eos", "wrong ending"),
        ("overshoot", "max-tokens", "wrong ending"),
        ("overshoot", "max-model-len", "wrong ending"),
        ("overshoot", "greedy", "wrong ending"),
        ("text", "max-tokens", "wrong text"),
        ("resample", "sampling", "wrong distribution"),
        ("top-k", "sampling", "forbidden token"),
    ],
)
def test_a_fault_is_caught_by_its_check(toy_report, fault, check, kind):
    report = toy_report(fault, [check])
    assert report.verdict == "broken"
    assert (check, kind) in [(finding.check, finding.kind) for finding in report.findings]


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("near-miss", "greedy"),
        ("allowed-at-bonus", "allowed-tokens"),
        ("resample", "sampling"),
    ],
)
def test_noise_does_not_hide_a_fault(toy_report, fault, check):
    assert row(toy_report(fault, [check], **BFLOAT16), check).status == "failed"


def test_a_steady_error_within_the_tolerance_is_caught_by_its_mean(toy_report):
    [finding] = toy_report(
        "ten-percent", ["logprobs"], model="toy-with-spikes", noise=0.005
    ).findings
    assert finding.kind == "steady logprob error"


def test_the_default_budget_sees_lenient_acceptance_and_stops_early(toy_report):
    report = toy_report("lenient", ["sampling"], sampled=None)
    [finding] = report.findings
    assert "the n-gram draft was emitted" in finding.message
    assert report.coverage.tokens < 16_000


def test_errors_that_cancel_between_requests_are_caught(toy_report):
    [finding] = toy_report("draws-repeat", ["sampling"]).findings
    assert "too frequent in some requests and too rare in others" in finding.message


def test_a_larger_budget_sees_a_smaller_effect(toy_report):
    small, large = (toy_report(only=["sampling"], sampled=n).coverage for n in (2000, 8000))
    assert large.smallest_leniency < small.smallest_leniency


def test_an_engine_without_logprobs_is_judged_by_the_reference_alone(toy_report):
    report = toy_report("no-logprobs", ["greedy", "logprobs", "sampling"])
    report.assert_lossless()
    assert row(report, "logprobs").status == "unsupported"
    assert list(report.sampling.evidence) == ["without logprobs"]


def test_boundaries_are_aimed_without_the_engines_help(toy_report):
    assert "every offset" in row(toy_report("no-blocks", ["stop-tokens"]), "stop-tokens").detail


def test_no_accepted_draft_is_inconclusive(toy_report):
    report = toy_report("never-drafts")
    assert report.verdict == "inconclusive"
    with pytest.raises(AssertionError, match="no draft was accepted"):
        report.assert_lossless()


def test_too_much_noise_is_inconclusive(toy_report):
    report = toy_report(only=["greedy"], noise=0.5)
    assert report.verdict == "inconclusive"
    assert "too large to judge" in report.reason


def test_only_unsupported_checks_are_inconclusive(toy_report):
    assert toy_report(only=["structured-output"]).verdict == "inconclusive"


def test_the_users_tolerance_replaces_the_measured_one(toy_report):
    loose = toy_report("one-percent", ["logprobs"], thresholds=Thresholds(tolerance=0.5))
    tight = toy_report(only=["logprobs"], thresholds=Thresholds(tolerance=0.01), **BFLOAT16)
    assert (loose.verdict, tight.verdict) == ("lossless", "broken")
    assert tight.findings[0].replay.endswith("--tolerance 0.01")


def test_the_acceptance_floor(toy_report):
    rate = toy_report(only=["greedy"]).acceptance["greedy"].rate
    floors = (rate.value - 0.01, (rate.value + rate.high) / 2, rate.high + 0.01)
    verdicts = [
        toy_report(only=["greedy"], thresholds=Thresholds(min_acceptance=f)).verdict for f in floors
    ]
    assert verdicts == ["lossless", "inconclusive", "broken"]
