"""With the platform's determinism settings, speculation leaves tokens and logprobs alone."""

import copy

import pytest

from determinism_kwargs import determinism_kwargs
from spec_decode_checks import assert_logprobs_match
from testbed.engine import NGRAM, draft_model
from testbed.greedy import greedy_outputs


def test_the_lane_decides_the_settings(lane):
    assert determinism_kwargs() == ({"max_num_seqs": 1} if lane.accelerator == "rocm" else {})


@pytest.mark.slow
@pytest.mark.engine
@pytest.mark.device_memory(gib=3)
# The migration guide's example has the default mode.
@pytest.mark.parametrize("mode", ["processed_logprobs", "raw_logits", "processed_logits"])
def test_speculation_matches_the_reference(tiny_model, device_lease, mode):
    reference, _ = greedy_outputs(tiny_model.target, device_lease, logprobs_mode=mode)
    for config in (draft_model(tiny_model), NGRAM):
        candidate, accepted = greedy_outputs(
            tiny_model.target, device_lease, logprobs_mode=mode, speculative_config=dict(config)
        )
        assert min(accepted) > 0, f"{config['method']} had no draft accepted, so it proves nothing"
        assert_logprobs_match(reference, candidate)

    tampered = copy.deepcopy(candidate)
    completion = tampered[4].outputs[0]
    token = completion.token_ids[7]
    completion.logprobs[7][token].logprob += 0.01
    with pytest.raises(AssertionError, match=rf"request 4, position 7, token {token} .* against"):
        assert_logprobs_match(reference, tampered)
