import pytest

from spec_decode_checks import Completion, Request
from spec_decode_checks._oracles.rerun import differ_by_convention


@pytest.mark.parametrize(("stop", "is_excused"), [("ab", True), ("b", False), ("bc", False)])
def test_another_engine_may_stop_at_a_string_that_begins_in_the_prompt(stop, is_excused):
    request = Request(prompt=(1, 0), max_tokens=3, stop=(stop,))
    went_on = Completion(tokens=(1, 2, 2), finish_reason="length")
    stopped = Completion(tokens=(1, 2)[: 1 + (stop == "bc")], finish_reason="stop")
    assert differ_by_convention(request, went_on, stopped, dict(enumerate("abc"))) is is_excused
