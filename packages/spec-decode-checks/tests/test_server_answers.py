"""An answer of a real vLLM 0.35.0 server, and each way in which it could contradict itself."""

import copy
import json
from pathlib import Path

import msgspec
import pytest

from spec_decode_checks import Request
from spec_decode_checks._engines.answers import MalformedAnswer
from spec_decode_checks._engines.servers.vllm.answers import Completed

STORED = json.loads((Path(__file__).parent / "stored" / "vllm-answer.json").read_text())
REQUEST = msgspec.convert(STORED["request"], Request)


def outcome(path=(), value=None):
    answer = place = copy.deepcopy(STORED["answer"])
    if path:
        for key in path[:-1]:
            place = place[key]
        place[path[-1]] = value
    return msgspec.convert(answer, Completed, str_keys=True).outcome(0, REQUEST)


def test_the_real_answer_agrees_with_itself():
    finished = outcome()
    assert finished.contradictions == {}
    assert len(finished.completion.logprobs) == len(finished.completion.tokens) > 2


@pytest.mark.parametrize(
    ("path", "value", "field"),
    [
        (("usage", "completion_tokens"), 99, "usage.completion_tokens"),
        (("usage", "prompt_tokens"), 99, "usage.prompt_tokens"),
        (("usage", "total_tokens"), None, "usage.total_tokens (missing)"),
        (("choices", 0, "index"), 1, "index"),
        (("choices", 0, "prompt_token_ids", 0), 0, "prompt_token_ids"),
        (("choices", 0, "stop_reason"), 7, "stop_reason"),
        (("choices", 0, "logprobs", "tokens", 1), "token_id:0", "logprobs.tokens"),
        (("choices", 0, "logprobs", "token_logprobs", 1), 0.0, "logprobs.token_logprobs"),
        (("choices", 0, "logprobs", "token_logprobs", 1), None, "logprobs.token_logprobs"),
        (("choices", 0, "logprobs", "token_logprobs"), [], "logprobs.token_logprobs"),
        (("choices", 0, "logprobs", "top_logprobs", 1), None, "logprobs.token_logprobs"),
        (("choices", 0, "logprobs", "text_offset", 2), 0, "logprobs.text_offset"),
    ],
)
def test_a_field_that_repeats_a_value_wrongly(path, value, field):
    assert list(outcome(path, value).contradictions) == [field]


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("choices",), []),
        (("choices",), None),
        (("choices", 0, "token_ids"), None),
        (("choices", 0, "text"), None),
        (("choices", 0, "finish_reason"), None),
        (("choices", 0, "logprobs", "top_logprobs"), None),
        (("choices", 0, "logprobs", "top_logprobs", 0), {"word": -1.0}),
        (("choices", 0, "logprobs", "top_logprobs", 0), {"token_id:1": None}),
        (("metrics",), {"speculative_decoding": {"per_step_drafted": [3]}}),
    ],
)
def test_an_answer_that_cannot_be_read(path, value):
    with pytest.raises((MalformedAnswer, msgspec.ValidationError)):
        outcome(path, value)


def test_a_placeholder_is_no_token():
    with pytest.raises(MalformedAnswer, match="-1 is no token id"):
        outcome(("choices", 0, "token_ids", 0), -1)
