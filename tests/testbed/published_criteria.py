"""The criteria of vLLM's and SGLang's own tests, rewritten, as a baseline for the catalogue.

They get the same engines as spec-decode-checks, and its built-in prompts.
"""

from typing import get_args

import numpy as np

from spec_decode_checks import Request
from spec_decode_checks._model.prompts import Prompts
from spec_decode_checks._model.requests import LogprobsMode
from spec_decode_checks._run import make_effort
from spec_decode_checks._runner.prompts import encoded_prompts
from testbed.launchers import generate


def answers(engine):
    """Ask one engine all that the three criteria look at."""
    encoded = encoded_prompts(engine, engine.info(), Prompts(), make_effort(), [])
    prompts = [prompt.tokens for prompt in encoded]
    short = [
        generate(
            engine,
            [
                Request(
                    prompt=prompts[0],
                    max_tokens=10,
                    logprobs=3,
                    logprobs_mode=mode,
                    presence_penalty=penalty,
                )
                for penalty in (0.0, -1.0)
            ],
        )
        for mode in get_args(LogprobsMode)
    ]
    long = generate(engine, [Request(prompt=p, max_tokens=32, logprobs=1) for p in prompts])
    rescored = engine.score([(p, a.tokens) for p, a in zip(prompts, long, strict=True)], 1)
    return {"short": [a for pair in short for a in pair], "long": long, "rescored": rescored}


def vllm_fails(reference, candidate):
    """Equal tokens and ranks, logprobs within 0.25 or 5%; and over 60% of greedy outputs equal."""
    for ours, theirs in zip(reference["short"], candidate["short"], strict=True):
        a, b = ours.logprobs, theirs.logprobs
        if ours.tokens != theirs.tokens or not np.array_equal(a.ids, b.ids):
            return True
        allowed = np.maximum(0.25, 0.05 * np.maximum(np.abs(a.values), np.abs(b.values)))
        if (np.abs(a.values - b.values) > allowed).any():
            return True
    pairs = zip(reference["long"], candidate["long"], strict=True)
    return np.mean([ours.tokens == theirs.tokens for ours, theirs in pairs]) <= 0.6


def sglang_fails(candidate):
    """Each emitted token's logprob within 0.5 of what a prefill of the same text gives it."""
    pairs = zip(candidate["long"], candidate["rescored"], strict=True)
    return not all(
        (np.abs(answer.logprobs.chosen - scores.chosen) < 0.5).all() for answer, scores in pairs
    )
