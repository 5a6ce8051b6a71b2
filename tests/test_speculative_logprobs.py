"""With the platform's determinism settings, speculation leaves tokens and logprobs alone."""

import copy

import pytest

from accelerator_matrix._devices import detect_accelerator
from determinism_kwargs import determinism_kwargs
from spec_decode_checks import assert_logprobs_match
from testbed.engine import NGRAM, draft_model
from testbed.forcing import engine

PROMPTS = [
    "If the object is a class, the value of the name is the class. If the object is a",
    "The method returns the value of the attribute, and the method returns",
    "A function can be called with",
]


def test_the_lane_decides_the_settings(lane):
    assert determinism_kwargs() == ({"max_num_seqs": 1} if lane.accelerator == "rocm" else {})


def generate(model, lease, **overrides):
    """Return the outputs, and how many drafts were accepted with and without the penalty."""
    from vllm import SamplingParams

    # On a device, only the end of its process frees an engine's memory for the next.
    spawned = detect_accelerator() != "cpu"
    settings = {"disable_log_stats": False, **determinism_kwargs(), **overrides}
    outputs, totals = [], []
    with engine(model, lease, spawned=spawned, **settings) as llm:
        for penalty in (0.0, -1.0):
            params = SamplingParams(
                temperature=0, max_tokens=24, logprobs=5, ignore_eos=True, presence_penalty=penalty
            )
            outputs += llm.generate(PROMPTS, params, use_tqdm=False)
            metrics = llm.get_metrics()
            totals.append(sum(m.value for m in metrics if m.name.endswith("_accepted_tokens")))
    return outputs, (totals[0], totals[1] - totals[0])


@pytest.mark.engine
@pytest.mark.device_memory(gib=3)
@pytest.mark.parametrize(
    "mode", ["raw_logprobs", "processed_logprobs", "raw_logits", "processed_logits"]
)
def test_speculation_matches_the_reference(tiny_model, device_lease, mode):
    reference, _ = generate(tiny_model.target, device_lease, logprobs_mode=mode)
    for config in (draft_model(tiny_model), NGRAM):
        candidate, accepted = generate(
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
