"""In 16 bits, a small steady error is a fault and a rare large gap is not."""

import zlib

import numpy as np
import pytest
from in_process import Described, compared, kinds, launcher, row
from msgspec.structs import replace
from noisy_engines import BFLOAT16, Distorted, Spiky
from toy_engine import ToyEngine

from spec_decode_checks import Refusal
from spec_decode_checks._engines.launch import Launcher
from spec_decode_checks._findings.causes import with_estimates
from spec_decode_checks._findings.comparison import Comparison
from spec_decode_checks._model.prompts import Prompts
from spec_decode_checks._model.requests import Request
from spec_decode_checks._model.scores import Scores
from spec_decode_checks._model.side import Layout, Semantics, Setup, Side
from spec_decode_checks._model.workload import Thresholds
from spec_decode_checks._oracles.gaps import side_by_side
from spec_decode_checks._oracles.noise import measure
from spec_decode_checks._oracles.spikes import count_spikes
from spec_decode_checks._reference import record_reference
from spec_decode_checks._report.verdict import report_of
from spec_decode_checks._run import make_workload
from spec_decode_checks._runner.bias_margin import bias_margin
from spec_decode_checks._runner.candidate import record_candidate
from spec_decode_checks._runner.reference_engine import ReferenceEngine
from spec_decode_checks._secrets import Secrets

VALUES = ["greedy", "logprobs", "sampling"]


def run(cls, config, only=VALUES, thresholds=None, **kwargs):
    sides = (launcher(cls, c, **kwargs) for c in (None, {"length": 3, **config}))
    return compared(*sides, only, thresholds, quick=True)


def extra_noise(logits, state, shape):
    return logits + np.random.default_rng([1, state, shape]).normal(0, 0.25, len(logits))


@pytest.mark.parametrize(
    ("distort", "symptom"),
    [
        (lambda logits, *_: logits * 1.02, "logits are scaled by +1."),
        (lambda logits, *_: logits * 0.98, "logits are scaled by -1."),
        (lambda logits, *_: logits + 0.25 * (np.arange(len(logits)) == 5), "'e' (5) is off by +0."),
        (lambda logits, *_: logits + 0.12 * (logits == logits.max()), "lead is off by +0."),
        (extra_noise, "the mean gap is"),
    ],
)
def test_a_steady_error_far_below_the_tolerance(distort, symptom):
    report = run(Distorted, {"distort": distort}, **BFLOAT16)
    assert report.noise.tolerance > 0.7
    assert [(f.check, f.kind) for f in report.findings] == [("logprobs", "steady logprob error")]
    assert symptom in report.findings[0].message
    assert "--only greedy,logprobs,sampling" in report.findings[0].replay


def test_logprobs_that_are_all_a_little_low():
    class Shifted(ToyEngine):
        def _complete(self, request, batch):
            answer = super()._complete(request, batch)
            if not self.length or (own := getattr(answer, "logprobs", None)) is None:
                return answer
            lower = replace(own, values=own.values - 0.06, chosen=own.chosen - 0.06)
            return replace(answer, logprobs=lower)

    [finding] = run(Shifted, {}, ["greedy", "logprobs"], **BFLOAT16).findings
    assert "logprobs are off by -0.0" in finding.message


def test_a_clean_run_says_how_small_an_error_it_would_have_seen():
    report = run(ToyEngine, {}, **BFLOAT16)
    report.assert_lossless()
    assert 0.005 < report.coverage.smallest_scale_error < 0.015
    assert "logits that are steadily" in str(report)


def test_a_rare_spike_in_the_candidate_alone_is_no_alarm():
    report = run(Spiky, {"every": 3000}, **BFLOAT16)
    report.assert_lossless()
    assert "which rare spikes explain" in row(report, "noise-floor").detail


@pytest.mark.parametrize("every", [100, 1000])
@pytest.mark.parametrize("noise", [BFLOAT16, {}], ids=["bfloat16", "float32"])
def test_spikes_on_both_sides_neither_alarm_nor_widen_the_tolerance(every, noise):
    report = run(Spiky, {}, None, every=every, **noise)
    report.assert_lossless()
    assert report.noise.tolerance < (1.5 if noise else 1e-3)
    assert max(report.noise.largest_gaps.values()) > 1


@pytest.mark.parametrize(
    ("config", "kwargs"),
    [
        ({"every": 150}, BFLOAT16),
        ({"every": 30}, {"every": 1000, **BFLOAT16}),
        ({"every": 3000, "size": 5}, BFLOAT16),
        ({"every": 3000}, {}),
    ],
    ids=["too many", "more than the reference", "too large", "float32"],
)
def test_spikes_that_are_faults(config, kwargs):
    assert "wrong raw_logprobs" in kinds(run(Spiky, config, **kwargs))


def test_spikes_that_gather_at_one_boundary_are_a_fault():
    class AtTheEnd(Spiky):
        def _complete(self, request, batch):
            self.every = 3 * (request.max_tokens is None and self.length > 0)
            return super()._complete(request, batch)

    assert "wrong raw_logprobs" in kinds(run(AtTheEnd, {}, None, **BFLOAT16))


def test_spikes_excuse_no_fault_at_a_boundary():
    report = run(Spiky, {"fault": "min-tokens-at-bonus"}, None, every=200, **BFLOAT16)
    assert [(f.check, f.kind) for f in report.findings] == [("min-tokens", "wrong token")]


def test_the_users_tolerance_allows_no_spike():
    report = run(Spiky, {"every": 3000}, thresholds=Thresholds(tolerance=1), **BFLOAT16)
    assert "wrong raw_logprobs" in kinds(report)


def test_a_default_run_sees_one_percent_where_it_acts():
    configs = (None, {"length": 3, "fault": "one-percent"})
    [finding] = compared(*(launcher(ToyEngine, c, **BFLOAT16) for c in configs)).findings
    assert finding.message.startswith("after a draft, the candidate's logits are scaled by +0.")


def test_a_flip_under_a_repetition_penalty_must_fit_the_noise_at_its_own_position():
    configs = (None, {"length": 3, "fault": "repetition"})
    sides = (launcher(ToyEngine, config, "toy-2", **BFLOAT16) for config in configs)
    assert kinds(compared(*sides, ["penalties"])) == {"wrong token"}


class SparesThePrompt(ToyEngine):
    """Its repetition penalty counts the output alone, as SGLang's does."""

    _semantics = Semantics("sparing", frozenset({"repetition_penalty"}))

    def _constrain(self, request, logits, output, seen, offset):
        generated = seen[len(request.prompt) :]
        return super()._constrain(replace(request, prompt=()), logits, output, generated, offset)


@pytest.mark.parametrize(("fault", "found"), [(None, set()), ("repetition", {"wrong token"})])
def test_a_penalty_that_spares_the_prompt_is_measured_on_the_output(fault, found):
    configs = (None, {"length": 3, "fault": fault})
    sides = (launcher(SparesThePrompt, config, "toy-2", **BFLOAT16) for config in configs)
    assert kinds(compared(*sides, ["penalties"])) == found


def test_an_error_at_half_the_positions_shows_in_the_widest_gaps():
    def in_even_states(logits, state, shape):
        return logits if state % 2 else extra_noise(logits, state, shape)

    [finding] = run(Distorted, {"distort": in_even_states}, **BFLOAT16).findings
    assert "of the gaps are over" in finding.message


def test_spikes_between_chance_and_proof_are_inconclusive():
    report = run(Spiky, {"every": 350}, **BFLOAT16)
    assert (report.verdict, "too many for chance" in report.reason) == ("inconclusive", True)


def in_one_context(logits, state, shape):
    return logits + 3 * (state == 17) * (logits == np.sort(logits)[-2])


def test_one_context_that_is_always_off_is_a_fault():
    [finding] = run(Distorted, {"distort": in_one_context}, **BFLOAT16).findings
    assert "in every batch" in finding.message


def test_it_is_one_among_the_spikes_of_both_sides_too():
    class Both(Spiky, Distorted):
        pass

    [finding] = run(Both, {"distort": in_one_context}, every=300, **BFLOAT16).findings
    assert "in every batch" in finding.message


class TiesInAWindow(Spiky):
    """Its first layer sees 16 tokens, and rounding sends a few such texts to another expert."""

    text = ()

    def _draft(self, text):
        self.text = text
        return super()._draft(text)

    def _is_due(self):
        return self.length and zlib.crc32(bytes(self.text[-16:])) % 1500 == 0


def test_a_near_tie_does_not_see_a_token_that_is_changed_outside_its_window():
    def side(config):
        def start():
            engine = TiesInAWindow("toy", config, **BFLOAT16)
            return Described(engine, bool(config), layout=Layout(sliding_window=16))

        return Launcher(Side(model="toy", speculative_config=config), start, Secrets())

    report = compared(side(None), side({"length": 3}), VALUES, quick=True)
    assert (report.verdict, report.findings) == ("inconclusive", [])


def test_a_place_at_which_the_reference_varies_too_is_no_fault():
    configs = (None, {"length": 3})
    sides = (launcher(ToyEngine, config, "toy-with-spikes", **BFLOAT16) for config in configs)
    assert not compared(*sides, VALUES, quick=True).findings


@pytest.mark.parametrize(
    ("cls", "config", "verdict"),
    [
        (Distorted, {"distort": in_one_context}, "inconclusive"),
        (Spiky, {"every": 3000}, "lossless"),
    ],
)
def test_recordings_cannot_be_sent_again_but_show_what_repeated(cls, config, verdict):
    reference, candidate = (launcher(cls, c, **BFLOAT16) for c in (None, {"length": 3, **config}))
    recorded = record_candidate(
        candidate, make_workload(only=VALUES, quick=True), Prompts(), lambda *_: None
    )
    answered = record_reference(reference, recorded, lambda *_: None)
    judged = Comparison(answered, recorded, Thresholds())
    report = report_of(judged, with_estimates([], judged.failures))
    assert (report.verdict, "beyond the tolerance" in report.checks[0].detail) == (verdict, True)


@pytest.mark.parametrize("model", ["toy", "toy-1", "toy-3"])
@pytest.mark.parametrize(("fault", "verdict"), [(None, "lossless"), ("repetition", "broken")])
def test_a_repetition_penalty_stands_out_of_coarse_noise(model, fault, verdict):
    configs = (None, {"length": 3, "fault": fault})
    sides = (launcher(ToyEngine, config, model, grid=0.25, noise=0.06) for config in configs)
    assert compared(*sides, ["penalties"], quick=True).verdict == verdict


def test_a_penalty_that_cannot_be_made_to_stand_out_is_inconclusive():
    class Mild(ToyEngine):
        def _complete(self, request, batch):
            is_strong = not 0.8 < request.repetition_penalty < 1.25
            return Refusal("too strong") if is_strong else super()._complete(request, batch)

    report = run(Mild, {}, ["penalties"], grid=0.25, noise=0.06)
    assert (report.verdict, "could hide a repetition" in report.reason) == ("inconclusive", True)


@pytest.mark.parametrize(("is_ignored", "verdict"), [(False, "lossless"), (True, "broken")])
def test_a_presence_penalty_stands_out_without_logprobs(is_ignored, verdict):
    class Mute(ToyEngine):
        def _complete(self, request, batch):
            if self.length and request.logprobs:
                return Refusal("no logprobs")
            ignoring = replace(request, presence_penalty=0.0)
            return super()._complete(ignoring if self.length and is_ignored else request, batch)

    assert run(Mute, {}, ["penalties"], **BFLOAT16).verdict == verdict


def test_a_suspect_that_cannot_be_reached_again_is_not_taken_for_noise():
    boots = []

    class RefusingLater(Distorted):
        def __init__(self, model, config, **kwargs):
            super().__init__(model, config, **kwargs)
            boots.append(config)
            self.is_later = config is not None and None in boots

        def _complete(self, request, batch):
            return Refusal("not now") if self.is_later else super()._complete(request, batch)

    report = run(RefusingLater, {"distort": in_one_context}, **BFLOAT16)
    assert report.verdict == "inconclusive"


@pytest.mark.parametrize(
    ("gaps", "count"),
    [([0, 0.24, 0.07, 0.09, 0, 0, 0, 0], 1), ([0.2] * 8, 8), ([0.24, 0, 0, 0, 0, 0.07, 0, 0], 2)],
)
def test_the_aftermath_of_a_flip_is_not_counted_again(gaps, count):
    own, right = (
        Scores.from_mappings(range(8), [{n: -1 - gap} for n, gap in enumerate(each)], 1)
        for each in (gaps, [0] * 8)
    )
    assert count_spikes([side_by_side(own, right)], measure([], tolerance=0.05)).count == count


def test_a_flip_within_the_measurement_of_a_margin_does_not_widen_it():
    class FlipsInAPrefill(ToyEngine):
        def _complete(self, request, batch):
            usual, self.table = self.table, self.table.copy()
            if request.max_tokens == 1:
                self.table += 3 * (usual == usual.max(axis=1, keepdims=True))
            try:
                return ToyEngine._complete(self, request, batch)
            finally:
                self.table = usual

    def margin(cls):
        engine = ReferenceEngine(launcher(cls))
        request = Request(prompt=engine.identity.probes[0], max_tokens=4, logprobs=10)
        answer = engine.generate([request])[0].finished.completion
        other = (*answer.tokens[:2], int(answer.logprobs.ids[2, 1]))
        return bias_margin(engine, request, other, answer)

    assert margin(FlipsInAPrefill) <= 1.3 * margin(ToyEngine) < 3


def in_two_dtypes(is_told, fault=None, tolerance=None):
    def side(config, dtype, url, **kwargs):
        def start():
            setup = Setup(dtype=dtype * is_told)
            return Described(ToyEngine("toy", config, **kwargs), bool(config), setup=setup)

        return Launcher(Side(model="toy", url=None if is_told else url), start, Secrets())

    candidate = side({"length": 3, "fault": fault}, "bfloat16", "http://candidate", **BFLOAT16)
    thresholds = Thresholds(tolerance=tolerance)
    return compared(side(None, "float32", None), candidate, thresholds=thresholds, quick=True)


@pytest.mark.parametrize("is_told", [True, False], ids=["offline", "server"])
def test_a_candidate_in_a_coarser_dtype_is_not_held_to_the_references_noise(is_told):
    report = in_two_dtypes(is_told)
    assert (report.verdict, report.findings) == ("inconclusive", [])
    assert "give both the same" in report.reason
    assert in_two_dtypes(is_told, "overshoot").verdict == "broken"
    assert in_two_dtypes(is_told, tolerance=1.0).verdict == "lossless"
