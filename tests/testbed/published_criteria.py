"""The criteria of three of vLLM's end-to-end tests of speculation, for the faults in their scope.

docs/faults.md names the tests. Each is rewritten here for the tiny model, with chunked prefill.
"""

import dataclasses
from contextlib import closing
from typing import NamedTuple, get_args

import numpy as np

from spec_decode_checks import Request
from spec_decode_checks._model.prompts import Prompts
from spec_decode_checks._model.requests import LogprobsMode
from spec_decode_checks._run import make_workload
from spec_decode_checks._runner.prompts import encoded_prompts
from testbed.faults.entries import NOISE
from testbed.launchers import generate

TESTS = ("Logprobs", "Equal outputs", "Async scheduling")

# As in vLLM's logprob test, where a prompt is about three chunks long.
_ENGINE_KWARGS = {"max_num_batched_tokens": 32, "enable_prefix_caching": False}
_PROMPT_LENGTH = 100
# That test has one. Several make up for the drafts that a tiny model rejects.
_PROMPTS = 4


class Answers(NamedTuple):
    """What one engine gave for each of `TESTS`."""

    logprobs: list
    equal_outputs: list
    async_scheduling: list

    def accepted_drafts(self):
        return [sum(n for answer in test for _, n in answer.drafts) for test in self]


def applies_to(entry):
    """The rewritten tests are greedy, and ask for logprobs, and presence or frequency penalties."""
    in_scope = entry.caught_by in (None, "greedy", "logprobs", "penalties")
    plain = entry.engine == "vllm" and not (entry.variant or entry.kwargs or entry.has_adapter)
    return in_scope and plain and entry.name != "repetition-penalty-ignored"


def with_their_settings(entry):
    return dataclasses.replace(entry, kwargs=_ENGINE_KWARGS)


def answers(source):
    with closing(source.open()) as engine:
        encoded = encoded_prompts(engine, engine.describe().info, Prompts(), make_workload(), [])
        prompts = [prompt.tokens for prompt in encoded]
        workloads = (_logprob_batches, _plain_batches, _async_scheduling_batches)
        return Answers(
            *(
                [answer for batch in batches(prompts) for answer in generate(engine, batch)]
                for batches in workloads
            )
        )


def _logprob_batches(prompts):
    for mode in get_args(LogprobsMode):
        for prompt in prompts[:_PROMPTS]:
            # It repeats itself, as vLLM's does, so that a lookup finds drafts.
            repeated = (prompt * _PROMPT_LENGTH)[-_PROMPT_LENGTH:]
            fields = {"prompt": repeated, "max_tokens": 10, "logprobs": 3, "logprobs_mode": mode}
            yield [Request(**fields, presence_penalty=penalty) for penalty in (0.0, -1.0)]


def _plain_batches(prompts):
    yield [Request(prompt=prompt, max_tokens=10) for prompt in prompts]


def _async_scheduling_batches(prompts):
    for penalty in (0.0, -1.0):
        fields = {"max_tokens": 30, "min_tokens": 28, "logprobs": 2, "frequency_penalty": penalty}
        yield [Request(prompt=prompt, **fields) for prompt in prompts]


def failures(entry, reference, candidate):
    """Whether each of `TESTS` fails. None for one that vLLM would not run on this engine."""
    logprobs, outputs, scheduling = (
        list(zip(*sides, strict=True)) for sides in zip(reference, candidate, strict=True)
    )
    equal_share = np.mean([expected.tokens == given.tokens for expected, given in outputs])
    is_exact = entry.dtype == "float32" and NOISE not in entry.plugins
    return (
        not all(_match(*pair, absolute=0.25, relative=0.05) for pair in logprobs),
        bool(equal_share <= 0.8),
        not all(_match(*pair, absolute=1e-6, relative=1e-3) for pair in scheduling)
        if is_exact
        else None,
    )


def _match(expected, given, *, absolute, relative):
    a, b = expected.logprobs, given.logprobs
    if expected.tokens != given.tokens or b is None:
        return False
    # The emitted token's own rank is what vLLM's case with `logprobs=0` compares.
    if not (np.array_equal(a.ids, b.ids) and np.array_equal(a.ranks, b.ranks)):
        return False
    x, y = (np.column_stack([scores.chosen, scores.values]) for scores in (a, b))
    return (np.abs(x - y) <= np.maximum(absolute, relative * np.maximum(abs(x), abs(y)))).all()
