"""An engine's draft counts are read rightly, and are not believed when they cannot be true."""

import msgspec
import pytest

from spec_decode_checks import Completion, EngineInfo
from spec_decode_checks._engines.offline.vllm.params import verified_steps
from spec_decode_checks._engines.servers.vllm.counters import DraftCounters
from spec_decode_checks._oracles.acceptance import acceptance
from spec_decode_checks._oracles.lookup import proposals

CONTRADICTORY = "the draft counts cannot be true: they contradict each other"


def counters(engines=1, **values):
    lines = [
        f'vllm:spec_decode_num_{name}_{kind}{{engine="{engine}"{position}}} {float(number)}'
        for engine in range(engines)
        for name, value in values.items()
        for position, count in (
            [(f',position="{n}"', count) for n, count in enumerate(value)]
            if isinstance(value, list)
            else [("", value)]
        )
        for kind, number in (("total", count), ("created", 1.7e9))
    ]
    return DraftCounters.parse("\n".join(lines))


TOTALS = {
    "drafts": 4,
    "draft_tokens": 10,
    "accepted_tokens": 5,
    "accepted_tokens_per_pos": [3, 1, 1],
}


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"draft_tokens": 12, "verified_tokens": 10, "verified_tokens_per_pos": [4, 4, 2]},
        {"something_new_per_pos": [9, 9, 9, 9, 9]},
    ],
)
def test_steps_from_a_servers_counters_keep_every_total(more):
    steps = counters(**TOTALS | more).steps_since(counters())
    drafted, accepted = zip(*steps, strict=True)
    assert (sum(drafted), accepted) == (10, (0, 1, 1, 3))
    twice = counters(engines=2, **TOTALS | more)
    assert twice.steps_since(counters(**TOTALS | more)) == steps
    assert acceptance([twice.steps_since(counters())]).rate.value == 0.5


def test_drafts_that_were_never_verified_do_not_count():
    metrics = {"per_step_drafted": [3, 3], "per_step_accepted": [2, 1]}
    assert verified_steps(metrics.get) == ((3, 2), (3, 1))
    assert verified_steps((metrics | {"per_step_verified": [3, 1]}).get) == ((3, 2), (1, 1))


@pytest.fixture
def report_with_drafts(toy_report, monkeypatch):
    from toy_engine import ToyEngine

    def report(change, fault=None):
        complete = ToyEngine._complete

        def miscounted(self, *arguments):
            answer = complete(self, *arguments)
            if isinstance(answer, Completion) and answer.drafts:
                return msgspec.structs.replace(answer, drafts=change(answer))
            return answer

        monkeypatch.setattr(ToyEngine, "_complete", miscounted)
        return toy_report(fault, ["greedy"])

    return report


@pytest.mark.parametrize(
    ("change", "doubt"),
    [
        (lambda answer: ((3, 3),) * len(answer.drafts), "tokens in greedy, which had"),
        (lambda answer: answer.drafts * 2, "tokens in greedy, which had"),
        (lambda answer: ((1, 2),), CONTRADICTORY),
        (lambda answer: ((3, -1),), CONTRADICTORY),
    ],
)
def test_impossible_counts_are_not_printed(report_with_drafts, change, doubt):
    report = report_with_drafts(change)
    assert (report.verdict, doubt in report.reason) == ("inconclusive", True)
    assert (report.acceptance, report.coverage.accepted) == ({}, 0)
    assert "accepted" not in str(report)


@pytest.mark.parametrize(
    "wrong",
    [
        {"accepted_tokens": 6},
        {"accepted_tokens_per_pos": [1, 3, 1]},
        {"drafts": 2},
        {"draft_tokens": 4},
        {"draft_tokens": 13},
    ],
)
def test_counters_that_do_not_add_up_are_not_believed(report_with_drafts, wrong):
    steps = counters(**TOTALS | wrong).steps_since(counters())
    assert CONTRADICTORY in report_with_drafts(lambda answer: steps).reason


def test_impossible_counts_hide_no_fault(report_with_drafts):
    assert report_with_drafts(lambda answer: ((1, 2),), "near-miss").verdict == "broken"


def test_drafts_that_an_ending_cut_off_are_not_counted_as_tokens(report_with_drafts):
    report = report_with_drafts(lambda answer: ((len(answer.tokens) + 2,) * 2,))
    coverage = report.coverage
    assert report.verdict == "lossless"
    assert coverage.accepted + coverage.rejected + coverage.bonus == coverage.tokens


@pytest.mark.parametrize(
    ("prompt", "tokens", "drafted_by_v1", "drafted_by_v2"),
    [
        ((1, 2, 1, 3, 4), (1, 3, 4, 1, 0), [2, 4, 1, 3], [3, 4, 1, -1]),
        ((5, 6), (5, 6, 5, 5, 0), [6, 5, -1, 6], [6, 5, 5, -1]),
        ((5, 6), (7, 7, 7, 7, 0), [-1, 7, -1, 7], [7, 7, 7, -1]),
    ],
)
def test_each_runner_has_its_own_ngram_drafts(prompt, tokens, drafted_by_v1, drafted_by_v2):
    shared = {"name": "", "model": "", "max_model_len": 99, "draft_length": 3}
    for pads, wanted in ((False, drafted_by_v1), (True, drafted_by_v2)):
        info = EngineInfo(**shared, lookup_range=(1, 1), lookup_pads=pads)
        assert [p.token for p in proposals(prompt, tokens, info)][1:] == wanted
