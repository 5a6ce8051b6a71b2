"""What the logits processor tests share. Importing it does not import vLLM."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from testbed.engine import IN_PROCESS_ENV, tiny_engine_kwargs

GROUP = "vllm.logits_processors"
FORCE_TOKEN = "testbed.force_token:ForceToken"
PROMPT = "The with statement is used to"
LENGTH = 12
TOKEN = 77
FORCED = [TOKEN] * LENGTH

_SPAWNED_ENV = {"VLLM_ENABLE_V1_MULTIPROCESSING": "1", "VLLM_WORKER_MULTIPROC_METHOD": "spawn"}


@contextmanager
def engine(model: str, lease: Any, *, spawned: bool, **overrides: Any) -> Iterator[Any]:
    """A tiny `LLM` that samples in a spawned process, or else in this one."""
    with mock.patch.dict(os.environ, _SPAWNED_ENV if spawned else IN_PROCESS_ENV):
        from vllm import LLM

        llm = LLM(model, **tiny_engine_kwargs(**lease.vllm_kwargs, **overrides))
        try:
            yield llm
        finally:
            llm.llm_engine.engine_core.shutdown()


def generate(llm: Any, *extra_args: dict[str, Any] | None) -> list[list[int]]:
    """Greedy token ids for one batch, with a request for each of `extra_args`."""
    from vllm import SamplingParams

    params = [
        SamplingParams(temperature=0, max_tokens=LENGTH, ignore_eos=True, extra_args=extra)
        for extra in extra_args
    ]
    outputs = llm.generate([PROMPT] * len(params), params, use_tqdm=False)
    return [list(output.outputs[0].token_ids) for output in outputs]


def plain_tokens(model: str, lease: Any) -> list[int]:
    """What an engine without the processor generates."""
    with engine(model, lease, spawned=False) as llm:
        (tokens,) = generate(llm, {"force_token": TOKEN})
    assert len(set(tokens)) > 1, "the reference engine must not have the processor"
    return tokens
