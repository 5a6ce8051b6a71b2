"""Greedy answers under the platform's determinism settings, with and without a penalty."""

from accelerator_matrix._devices import detect_accelerator
from determinism_kwargs import determinism_kwargs
from testbed.forcing import engine

PROMPTS = [
    "If the object is a class, the value of the name is the class. If the object is a",
    "The method returns the value of the attribute, and the method returns",
    "A function can be called with",
]


def greedy_outputs(model, lease, **overrides):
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
