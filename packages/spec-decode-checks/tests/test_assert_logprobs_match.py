"""The comparison itself. The repository's engine tests run it on vLLM's real outputs."""

import math
from types import SimpleNamespace

import pytest

from spec_decode_checks import assert_logprobs_match


def output(*positions, prompt=(1, 2)):
    """Each position maps tokens to logprobs, best first; the best is the emitted one."""
    logprobs = [
        {
            token: SimpleNamespace(logprob=value, rank=rank, decoded_token=f"t{token}")
            for rank, (token, value) in enumerate(position.items(), 1)
        }
        for position in positions
    ]
    completion = SimpleNamespace(token_ids=[next(iter(p)) for p in positions], logprobs=logprobs)
    return SimpleNamespace(prompt_token_ids=list(prompt), outputs=[completion])


FIRST = {5: -0.1, 6: -2.0, 7: -3.0}
SECOND = {8: -0.5, 9: -1.5, 4: -1.5001}


@pytest.mark.parametrize(
    "second",
    [SECOND, {8: -0.5002, 4: -1.5, 9: -1.5001}, {8: -0.5, 9: -1.5, 3: -1.5002}],
    ids=["equal", "tied ranks swap", "a tie at the edge of the list"],
)
def test_matching_outputs_pass_and_a_zero_tolerance_tells_them_apart(second):
    pair = [output(FIRST, SECOND)], [output(FIRST, second)]
    assert_logprobs_match(*pair)
    if second is not SECOND:
        with pytest.raises(AssertionError):
            assert_logprobs_match(*pair, tolerance=0)


@pytest.mark.parametrize(
    ("positions", "message"),
    [
        (
            [FIRST, SECOND | {9: -1.4}],
            "position 1, token 9 't9': logprob -1.500000 against -1.4000",
        ),
        (
            [FIRST | {6: math.nan}, SECOND],
            "position 0, token 6 't6': logprob -2.000000 against nan",
        ),
        ([{5: -0.1, 7: -3.0, 6: -2.0}, SECOND], "position 0, token 6 't6': rank 2 against 3"),
        (
            [{5: -0.1, 6: -2.0}, SECOND],
            "token 7 't7' (logprob -3.000000): only the reference lists",
        ),
        (
            [FIRST, {9: -0.7}],
            "chose token 8 't8' (logprob -0.500000), the candidate token 9 't9' (l",
        ),
        ([FIRST], "position 1: the reference has 2 tokens, the candidate 1"),
        ([], "the candidate 0"),
    ],
)
def test_a_mismatch_names_request_position_token_and_values(positions, message):
    with pytest.raises(AssertionError, match="request 1, ") as failure:
        assert_logprobs_match(
            [output(FIRST), output(FIRST, SECOND)], [output(FIRST), output(*positions)]
        )
    assert message in str(failure.value)


@pytest.mark.parametrize("token", [5, 7], ids=["emitted", "runner-up"])
@pytest.mark.parametrize("text", ["other", "", None])
def test_the_decoded_text_is_compared(token, text):
    candidate = output(FIRST)
    candidate.outputs[0].logprobs[0][token].decoded_token = text
    with pytest.raises(AssertionError, match=f"{token}: decoded_token 't{token}' against {text!r}"):
        assert_logprobs_match([output(FIRST)], [candidate], tolerance=10)


def test_the_order_of_the_entries_is_compared():
    candidate = output(FIRST)
    [entries] = candidate.outputs[0].logprobs
    entries[6] = entries.pop(6)
    with pytest.raises(AssertionError, match=r"order \[5, 6, 7\] against \[5, 7, 6\]"):
        assert_logprobs_match([output(FIRST)], [candidate])


def test_a_tie_excuses_a_shorter_list_only_if_the_emitted_token_is_in_it():
    longer, shorter = output(SECOND), output({8: -0.5, 4: -1.5})
    with pytest.raises(AssertionError, match="3 tokens listed against 2"):
        assert_logprobs_match([longer], [shorter])
    for completion in (longer.outputs[0], shorter.outputs[0]):
        [entries] = completion.logprobs
        completion.token_ids, completion.logprobs = [4], [{4: entries[4], **entries}]
    assert_logprobs_match([longer], [shorter])


def test_a_relative_tolerance_allows_large_values_more_but_makes_no_tie():
    def match(*positions):
        reference, candidate = ([output(position)] for position in positions)
        assert_logprobs_match(reference, candidate, tolerance=0.25, relative_tolerance=0.05)

    match({5: 20.0, 6: 1.0, 7: -math.inf}, {5: 20.9, 6: 1.2, 7: -math.inf})
    with pytest.raises(AssertionError, match=r"(?s)0\.25 or 5\.00%.*1\.000000 against 1\.300000"):
        match({5: 20.0, 6: 1.0}, {5: 20.0, 6: 1.3})
    with pytest.raises(AssertionError, match="rank 2 against 3"):
        match({5: 30.0, 6: 20.0, 7: 19.5}, {5: 30.0, 7: 20.0, 6: 19.5})


@pytest.mark.parametrize("name", ["tolerance", "relative_tolerance"])
@pytest.mark.parametrize("value", [-1, math.nan, math.inf])
def test_a_tolerance_must_be_finite_and_not_negative(name, value):
    with pytest.raises(ValueError, match=f"^{name} is {value}"):
        assert_logprobs_match([output(FIRST)], [output(FIRST)], **{name: value})


def test_a_candidate_without_logprobs_fails():
    silent = output(FIRST)
    silent.outputs[0].logprobs = None
    with pytest.raises(AssertionError, match="candidate has logprobs for 0 of 1 tokens"):
        assert_logprobs_match([output(FIRST)], [silent])


@pytest.mark.parametrize(
    ("reference", "candidate", "message"),
    [
        ([], [], "no outputs"),
        ([output(FIRST)], [], "1 outputs and the candidate 0"),
        ([output()], [output()], "no tokens or no logprobs"),
        ([output(FIRST)], [output(FIRST, prompt=[3])], "different prompts"),
    ],
)
def test_nothing_to_compare_is_an_error(reference, candidate, message):
    with pytest.raises(ValueError, match=message):
        assert_logprobs_match(reference, candidate)
