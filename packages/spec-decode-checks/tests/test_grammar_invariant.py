"""An answer keeps to its regex, whatever the reference does."""

import dataclasses

import pytest
from in_process import Described, compared, launcher
from msgspec.structs import replace
from toy_engine import ToyEngine

from spec_decode_checks import Completion, Request
from spec_decode_checks._oracles.grammar import first_token_outside

PIECES = {n: chr(n) for n in range(128)} | {200: "<think>", 201: "</think>", 202: "\ufffd"}
FORCED = r"a\.\[b[0-9]{2}"


def outside(regex, text, reason="length", prompt=(97,), waits=False, **fields):
    request = Request(prompt=prompt, max_tokens=9, regex=regex, **{"ignore_eos": False} | fields)
    tokens = (*map(ord, text), *[0] * (reason == "stop"))
    answer = Completion(tokens=tokens, text=text, finish_reason=reason)
    return first_token_outside(request, answer, PIECES, waits)


@pytest.mark.parametrize(
    ("regex", "whole"),
    [(FORCED, "a.[b12"), (r"[\n -d]*", "a\nb"), ("[a-z ]{3}[0-9]*", " ab77"), ("x(y|z)+", "xzy")],
)
def test_each_start_of_a_match_is_inside(regex, whole):
    assert [outside(regex, whole[:end]) for end in range(len(whole) + 1)].count(None) > len(whole)
    assert outside(regex, whole, "stop") is None
    assert outside(regex, whole + "~~") == len(whole)


def test_the_first_wrong_token_and_an_early_end_are_placed():
    assert outside(FORCED, "ax[b") == 1
    assert outside(FORCED, "a.[b1", "stop") == 5
    assert outside(FORCED, "a.[b1", "stop", stop=("2",)) is None


def test_a_tokenizer_may_add_or_drop_the_first_space():
    assert (outside("ab", " ab", "stop"), outside(" ab", "ab", "stop")) == (None, None)


@pytest.mark.parametrize(
    ("prompt", "position"), [((97,), None), ((201, 97), 0), ((201, 200, 97), None)]
)
def test_a_grammar_waits_for_the_end_of_the_reasoning(prompt, position):
    assert outside(FORCED, "zz", prompt=prompt, waits=True) == position


@pytest.mark.parametrize(
    "fields", [{"min_tokens": 8}, {"bad_words": ("a",)}, {"allowed_token_ids": (122,)}]
)
def test_a_request_that_may_leave_no_token_is_not_judged(fields):
    assert outside(FORCED, "zz", **fields) is None


class IgnoresGrammars(ToyEngine):
    def _complete(self, request, batch):
        return super()._complete(replace(request, regex=None), batch)


def test_a_grammar_that_both_sides_ignore_is_a_bug_of_the_engine():
    def side(config):
        driver = Described(IgnoresGrammars("toy", config), bool(config), {"steps"})
        return dataclasses.replace(launcher(IgnoresGrammars, config), open=lambda: driver)

    report = compared(side(None), side({"length": 3}), ["structured-output"], quick=True)
    [bug] = report.engine_bugs
    assert (report.findings, bug.kind) == ([], "wrong token")
    assert "does not keep to the regex" in bug.message
