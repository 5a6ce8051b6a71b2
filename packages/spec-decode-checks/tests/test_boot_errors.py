from spec_decode_checks._engines.offline.vllm.boot_errors import is_a_refusal


def test_an_error_that_quotes_an_argument_is_a_refusal():
    error = ValueError("Invalid prefix_match_unit=4; unset it or set it to 16.")
    assert is_a_refusal(error, ["dtype", "prefix_match_unit"])
    assert not is_a_refusal(error, ["dtype"])
    assert not is_a_refusal(KeyError("prefix_match_unit=4"), ["prefix_match_unit"])


def test_an_error_that_says_what_is_lacking_is_a_refusal():
    for words in ("needs", "requires", "supports only"):
        assert is_a_refusal(ValueError(f"This head {words} 16 bits."), [])
    assert not is_a_refusal(ValueError("max() arg is an empty sequence"), [])
