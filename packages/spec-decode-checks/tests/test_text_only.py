"""Answers that are only text, as OpenAI's protocol gives them, with logprobs and without."""

import pytest
from in_process import compared, kinds, launcher, row
from noisy_engines import BFLOAT16
from toy_engine import ALPHABET, EOS, ToyEngine

from spec_decode_checks import Refusal, Report
from spec_decode_checks._engines.launch import in_text


class TokenizedText(ToyEngine):
    """It reads its own text as the tokens that it wrote."""

    def tokenize(self, prompts):
        return [tuple(max(ALPHABET.find(c), 1) for c in text.lower()) for text in prompts]

    def decode(self, spans):
        return ["".join("<eos>" if t == EOS else ALPHABET[t] for t in span) for span in spans]


class Wordless(TokenizedText):
    def _complete(self, request, batch):
        return Refusal("no logprobs") if request.logprobs else super()._complete(request, batch)


def as_text(cls, fault=None, only=None, model="toy", sampled_tokens=2000, **kwargs):
    configs = (None, {"length": 3, "fault": fault})
    sides = (
        in_text(launcher(cls, config, model, rng=rng, **kwargs))
        for rng, config in enumerate(configs)
    )
    return compared(*sides, only, quick=True, sampled_tokens=sampled_tokens)


@pytest.mark.parametrize("cls", [TokenizedText, Wordless])
def test_a_right_engine_is_lossless_and_the_verdict_says_what_text_gives_up(cls, tmp_path):
    report = as_text(cls)
    report.assert_lossless()
    assert row(report, "greedy").status == row(report, "sampling").status == "passed"
    assert row(report, "logprobs").status == ("passed" if cls is TokenizedText else "unsupported")
    assert row(report, "stop-tokens").status == "unsupported"
    assert "characters" in report.reason
    assert "checks that need more than OpenAI's protocol" in report.reason
    report.write_html(tmp_path / "page.html")
    report.write_json(tmp_path / "report.json")
    assert str(Report.read_json(tmp_path / "report.json")) == str(report)


@pytest.mark.parametrize("cls", [TokenizedText, Wordless])
@pytest.mark.parametrize(
    ("fault", "check", "kind"),
    [
        ("stop-inside-block", "stop-strings", "wrong ending"),
        ("overshoot", "max-tokens", "wrong ending"),
        ("resample", "sampling", "wrong distribution"),
    ],
)
def test_a_fault_that_text_shows(cls, fault, check, kind):
    report = as_text(cls, fault, [check], sampled_tokens=32_000)
    assert (report.verdict, kinds(report)) == ("broken", {kind})


@pytest.mark.parametrize(
    ("fault", "check"), [("penalties-miss-the-block", "penalties"), ("near-miss", "greedy")]
)
def test_a_close_wrong_choice_is_broken_with_logprobs_and_never_lossless(fault, check):
    assert kinds(as_text(TokenizedText, fault, [check])) == {"wrong token"}
    assert as_text(Wordless, fault, [check]).verdict != "lossless"


def test_a_penalty_that_is_wrong_within_the_noise():
    report = as_text(TokenizedText, "penalties-miss-the-block", ["penalties"], **BFLOAT16)
    assert kinds(report) == {"wrong token"}


def test_logits_that_are_one_percent_off():
    assert kinds(as_text(TokenizedText, "one-percent", ["logprobs"])) == {"wrong raw_logprobs"}


@pytest.mark.parametrize("cls", [TokenizedText, Wordless])
@pytest.mark.parametrize("model", ["toy", "toy-2", "toy-3"])
def test_noise_is_no_fault(cls, model):
    report = as_text(cls, None, ["greedy", "penalties"], model, **BFLOAT16)
    assert report.verdict != "broken"
    assert cls is Wordless or report.verdict == "lossless"
