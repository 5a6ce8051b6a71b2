import multiprocessing

import pytest

from vllm_blocklist import GROUP, blocked_tokens


def digits():
    return range(10)


def test_a_worker_process_finds_a_list(fake_entry_points):
    fake = fake_entry_points.add(GROUP, "digits", digits)
    # The lane has set the start method. A monkeypatch would be lost in the spawn lanes.
    with multiprocessing.Pool(1) as pool:
        assert pool.apply(blocked_tokens, ["digits"]) == list(range(10))
    fake.assert_loaded(in_child=True)


def test_an_unknown_list_is_refused(fake_entry_points):
    fake_entry_points.hide(GROUP)
    with pytest.raises(ValueError, match=r"no blocklist 'digits'; installed: \[\]"):
        blocked_tokens("digits")
