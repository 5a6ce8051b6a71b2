"""An engine that can do less gets a weaker oracle: no free pass, and no blame."""

import random

import pytest
from in_process import compared, kinds, launcher, rewriting, row, speculating
from msgspec.structs import replace
from noisy_engines import BFLOAT16
from toy_engine import ToyEngine

from spec_decode_checks import Refusal
from spec_decode_checks._model.workload import Thresholds

FAULTS = {
    "stop-inside-block": "stop-tokens",
    "near-miss": "greedy",
    "allowed-at-bonus": "allowed-tokens",
    "min-tokens-at-bonus": "min-tokens",
    "penalties-miss-the-block": "penalties",
    "repetition": "penalties",
    "resample": "sampling",
}


def refusing(when, scores=lambda prompt, top: False):
    class Refusing(rewriting(lambda request, answer: Refusal("no") if when(request) else answer)):
        def score(self, pairs, top):
            scored = zip(pairs, super().score(pairs, top), strict=True)
            return [Refusal("too much") if scores(p, top) else s for (p, _), s in scored]

    return Refusing


def limited(most, prompt_logprobs=True):
    return refusing(
        lambda request: (request.logprobs or 0) > most,
        lambda prompt, top: top > most or not prompt_logprobs,
    )


def scores_only():
    return refusing(lambda request: request.logprobs)


SIDES = {  # the candidate, the reference
    "candidate with 5": (limited(5), ToyEngine),
    "candidate with 1": (limited(1), ToyEngine),
    "candidate with none": (limited(0), ToyEngine),
    "candidate with none in a draft": (
        refusing(lambda r: r.logprobs and r.max_tokens != 1),
        ToyEngine,
    ),
    "both with 5": (limited(5), limited(5)),
    "reference with 5": (ToyEngine, limited(5)),
    "reference without prompt logprobs": (ToyEngine, limited(20, prompt_logprobs=False)),
    "both with prompt logprobs only": (scores_only(), scores_only()),
}


@pytest.mark.parametrize("sides", SIDES)
@pytest.mark.parametrize("noise", [{}, BFLOAT16], ids=["float32", "bfloat16"])
def test_a_right_engine_is_lossless(sides, noise):
    speculating(*SIDES[sides], **noise).assert_lossless()


@pytest.mark.parametrize("sides", SIDES)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_still_caught(sides, fault):
    report = speculating(*SIDES[sides], [FAULTS[fault]], fault)
    assert row(report, FAULTS[fault]).status == "failed"


def test_without_any_logprobs_endings_are_checked_and_doubtful_tokens_do_not_pass():
    blind = limited(0)
    report = speculating(blind, blind)
    report.assert_lossless()
    assert {"logprobs (unsupported)", "sampling (unsupported)"} <= set(report.bounds.not_tested)
    for fault in ("stop-inside-block", "allowed-at-bonus"):
        assert speculating(blind, blind, [FAULTS[fault]], fault).verdict == "broken"
    for fault in ("near-miss", "min-tokens-at-bonus"):
        unsure = speculating(blind, blind, [FAULTS[fault]], fault)
        assert (unsure.verdict, "give --tolerance" in unsure.reason) == ("inconclusive", True)
        sides = launcher(blind), launcher(blind, {"length": 3, "fault": fault})
        assert compared(*sides, [FAULTS[fault]], Thresholds(tolerance=0.01)).verdict == "broken"


@pytest.mark.parametrize(
    ("when", "untested"),
    [
        (lambda r: r.temperature, "sampling (unsupported)"),
        (lambda r: r.seed is not None, "part of sampling (unsupported)"),
        (lambda r: r.temperature > 1, "part of sampling (unsupported)"),
        (lambda r: r.stop, "stop-strings (unsupported)"),
        (lambda r: r.presence_penalty < 0, "part of penalties (unsupported)"),
        (lambda r: len(r.prompt) > 130, "max-model-len (unsupported)"),
        (lambda r: (r.logprobs or 0) > 5, "more than 5 logprobs (unsupported)"),
    ],
)
@pytest.mark.parametrize("side", ["candidate", "reference"])
def test_a_whole_kind_of_request_is_unsupported_and_the_verdict_says_so(when, untested, side):
    report = speculating(**{side: refusing(when)})
    report.assert_lossless()
    # A reference need not sample to judge the candidate's samples.
    if side == "candidate" or not ("sampling" in untested or "logprobs" in untested):
        assert untested in report.reason


@pytest.mark.parametrize(
    "when",
    [
        lambda request, chance: chance.random() < 0.5,
        lambda request, chance: chance.random() < 0.01,
        lambda request, chance: sum(request.prompt) % 5 == 0,
        lambda request, chance: request.logprobs and sum(request.prompt) % 5 == 0,
    ],
)
def test_erratic_refusals_are_a_fault_of_the_candidate_only(when):
    chance = random.Random(0)
    engine = refusing(lambda request: when(request, chance))
    assert kinds(speculating(candidate=engine)) == {"erratic refusal"}
    assert speculating(reference=engine).verdict != "broken"


def test_what_the_reference_refuses_too_is_no_fault():
    engine = refusing(lambda request: sum(request.prompt) % 7 == 0)
    assert speculating(engine, engine).verdict != "broken"


def test_a_run_that_judged_too_little_is_inconclusive():
    def is_long(prompt):
        return len(prompt) > 45

    short = refusing(lambda request: is_long(request.prompt), lambda prompt, top: is_long(prompt))
    report = speculating(reference=short, only=["greedy"])
    assert report.verdict == "inconclusive"
    assert "of 10 requests could be judged" in report.reason

    def has_parameters(request):
        return request != replace(
            type(request)(prompt=request.prompt, max_tokens=request.max_tokens),
            logprobs=request.logprobs,
            ignore_eos=True,
        )

    report = speculating(refusing(has_parameters))
    assert report.verdict == "inconclusive"
    assert report.reason.startswith("only 6 of 39 checks could be carried out")


def test_a_shorter_context_in_the_reference_convicts_nobody():
    class Shorter(ToyEngine):
        def info(self):
            return replace(super().info(), max_model_len=150)

        def _ending(self, request, text, start, inside_block):
            ending = super()._ending(request, text, start, inside_block)
            return ending or ("length" if len(text) >= 150 else None)

    report = speculating(reference=Shorter)
    report.assert_lossless()
    assert "its max_model_len is 150" in row(report, "max-model-len").detail


def test_the_verdict_states_its_bounds():
    sides = launcher(ToyEngine), launcher(ToyEngine, {"length": 3})
    report = compared(*sides, ["greedy", "max-model-len"], quick=True)
    assert (report.bounds.longest_prompt, report.bounds.longest_output) == (158, 32)
    assert "prompts of up to 158 tokens and outputs of up to 32" in str(report).splitlines()[-1]
    assert report.reason.endswith("not tested: 37 other checks")


def test_a_reference_that_rescores_erratically_convicts_nobody():
    for seed in range(4):
        chance = random.Random(seed)
        reference = refusing(lambda request: False, lambda prompt, top, c=chance: c.random() < 0.6)
        speculating(reference=reference, only=["greedy"]).assert_lossless()


def test_sampling_does_not_pass_on_logprobs_that_say_nothing():
    report = speculating(limited(1), limited(1), ["greedy", "sampling"], "resample")
    assert "sampling (unsupported)" in report.bounds.not_tested
    noisy = speculating(limited(0), only=["sampling"], **BFLOAT16)
    assert "a sampling bias within the noise" in noisy.reason
    assert "a sampling bias" not in speculating(limited(0), only=["greedy"], **BFLOAT16).reason


@pytest.mark.parametrize("noise", [{}, BFLOAT16], ids=["float32", "bfloat16"])
def test_a_limit_on_logprobs_that_both_sides_keep_without_a_word(noise):
    class Five(ToyEngine):
        def _view(self, *where):
            logits, logprobs, best = super()._view(*where)
            return logits, logprobs, dict(list(best.items())[:5])

    speculating(Five, Five, **noise).assert_lossless()
    speculating(ToyEngine, Five, **noise).assert_lossless()
    assert "missing logprobs" in kinds(speculating(Five, only=["greedy"], **noise))


def test_a_small_part_of_the_sampling_budget_is_inconclusive():
    report = speculating(refusing(lambda r: r.temperature not in (0, 0.5)), only=["sampling"])
    assert report.verdict == "inconclusive"
    assert "of 2,000 tokens could be weighed" in report.reason
