"""Draws under a constraint follow their distribution, and a seed repeats."""

import subprocess
import sys

import pytest
from in_process import compared, ids, launcher, row, speculating
from msgspec.structs import replace
from noisy_engines import BFLOAT16
from toy_engine import ToyEngine
from workload_engines import IgnoresTheSeed

from spec_decode_checks import check


class GreedyUnder(ToyEngine):
    """Its fault names the parameter under which no verified token is sampled."""

    def _choose(self, request, logits, proposed, draw):
        if proposed is not None and getattr(request, self.fault or "", 1) not in (1, 0, ()):
            return int(logits.argmax())
        return super()._choose(request, logits, proposed, draw)


@pytest.mark.parametrize("name", ["repetition_penalty", "bad_words", "min_tokens"])
def test_without_processed_logprobs_draws_are_set_beside_the_references(name):
    sides = launcher(ToyEngine), launcher(GreedyUnder, {"length": 3, "fault": name})
    report = compared(*sides, ["constrained-sampling"], sampled_tokens=16_000)
    assert ids(report) == {f"wrong-distribution-{name.replace('_', '-')}"}


@pytest.mark.parametrize("noise", [{}, BFLOAT16], ids=["float32", "bfloat16"])
def test_a_right_engine_passes_both(noise):
    report = speculating(only=["seeds", "constrained-sampling"], **noise)
    report.assert_lossless()
    assert "judged beside the reference's" in row(report, "constrained-sampling").detail
    assert row(report, "seeds").status == "passed"


class SharesItsSeed(ToyEngine):
    """As in vLLM, the nth request without a seed gets the same one in each engine."""

    def _complete(self, request, batch):
        if request.temperature > 0.5:
            self.count = getattr(self, "count", self.length) + 1
            self.random.seed(self.count)
        return super()._complete(request, batch)

    def _choose(self, request, logits, proposed, draw):
        return super()._choose(request, logits, None, draw)


def test_two_engines_that_start_from_one_seed_raise_no_alarm():
    sides = launcher(SharesItsSeed), launcher(SharesItsSeed, {"length": 3})
    report = compared(*sides, ["constrained-sampling"], sampled_tokens=16_000)
    assert report.findings == []
    assert "judged beside the reference's" in row(report, "constrained-sampling").detail


def test_a_seed_that_the_verifier_ignores_has_a_script(tmp_path):
    options = {"engine": IgnoresTheSeed, "only": ["seeds"], "reproducers": tmp_path, "quick": True}
    [finding] = check("toy", {"length": 3, "fault": "seed"}, **options).findings
    assert finding.id == "unrepeated-seed"
    done = subprocess.run([sys.executable, finding.reproducer], capture_output=True, text=True)
    assert (done.returncode, "sent again" in done.stdout) == (1, True)


def test_an_engine_without_seeds_is_no_fault_of_the_change():
    options = {"only": ["seeds"], "model": "toy-without-seeds"}
    report = speculating(IgnoresTheSeed, IgnoresTheSeed, **options)
    assert (report.findings, [bug.id for bug in report.engine_bugs]) == ([], ["unrepeated-seed"])
    assert "unrepeated seed (the reference has it too)" in report.reason


class DraftsOnlyAlone(ToyEngine):
    """As vLLM does, if its draft length depends on the size of the batch."""

    def _complete(self, request, batch):
        self.is_alone = batch == 1
        return super()._complete(request, batch)

    def _draft(self, text):
        return super()._draft(text) * self.is_alone


class GuessesOnlyAlone(DraftsOnlyAlone):
    def info(self):
        return replace(super().info(), lookup_range=None)

    def _draft(self, text):
        return [text[-1]] * self.length * self.is_alone


@pytest.mark.parametrize("engine", [DraftsOnlyAlone, GuessesOnlyAlone])
def test_a_step_that_got_no_draft_may_use_the_seed_otherwise(engine):
    assert speculating(engine, engine, only=["seeds"]).findings == []
