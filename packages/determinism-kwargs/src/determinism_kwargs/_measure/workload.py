"""What the probe does with one engine. This is the only module that imports vLLM."""

import itertools
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict

from .gaps import Gap, Run, Step, gap_between

NEW_TOKENS = 12
TOP_LOGPROBS = 5
PROMPT_SHARES = (1.0, 0.83, 0.61, 0.37, 0.13, 0.03)  # Of the longest; uneven, to miss tile sizes.
TIMED_ROUNDS = 3
TEXT = (
    "A computer keeps only so many digits of a number, and rounds after every step. The sum of a "
    "long list therefore depends on the order in which its terms are added. A program that splits "
    "the list among many workers gets a slightly different answer when the number of workers "
    "changes. Most of the time nobody notices. But when two choices are almost equally good, the "
    "last digit decides between them, and everything that follows is different. "
)


class Observation(TypedDict):
    reference: Run  # Each prompt alone, on a cold cache.
    gaps: dict[str, Gap]
    skipped: dict[str, str]  # Why a source of variance could not be exercised.
    tokens_per_second: float | None


def import_vllm() -> str:
    from vllm import LLM  # noqa: F401
    from vllm.platforms import current_platform

    return str(current_platform.device_type)


def observe(engine_kwargs: dict[str, Any], reference_only: bool) -> Observation:
    from vllm import LLM

    os.environ.setdefault("DO_NOT_TRACK", "1")  # or vLLM reports each boot to its server
    llm = LLM(**engine_kwargs)
    observation = _Workload(llm).observe(reference_only)
    llm.llm_engine.engine_core.shutdown()
    return observation


class _Workload:
    """Steps the engine by hand, so that each batch holds exactly the requests it is meant to."""

    def __init__(self, llm: Any) -> None:
        self._engine = llm.llm_engine
        self._config = self._engine.vllm_config
        self._serials = itertools.count()
        self._steps = self._cached_tokens = 0
        # A cache hit needs a whole block, which can be hundreds of tokens.
        wanted = max(300, (self._config.cache_config.block_size or 0) + 40)
        longest = min(wanted, self._config.model_config.max_model_len - NEW_TOKENS - 1)
        if longest < 1:
            raise ValueError(f"The probe needs a max_model_len above {NEW_TOKENS + 1}.")
        text = llm.get_tokenizer().encode(TEXT, add_special_tokens=False)
        self._prompts = [
            [text[(11 * i + j) % len(text)] for j in range(math.ceil(share * longest))]
            for i, share in enumerate(PROMPT_SHARES)
        ]

    def observe(self, reference_only: bool) -> Observation:
        salts = self._new_salts()
        reference = self._alone(salts)
        seen = Observation(reference=reference, gaps={}, skipped={}, tokens_per_second=None)
        if reference_only:
            return seen
        gaps, skipped = seen["gaps"], seen["skipped"]
        whole_prompt_steps = self._steps

        if self._config.cache_config.enable_prefix_caching:
            warm = self._alone(salts)
            if self._cached_tokens:
                gaps["prefix_cache"] = gap_between(reference, warm)
            else:
                skipped["prefix_cache"] = "no prompt hit the cache; raise max_model_len"
        else:
            skipped["prefix_cache"] = "prefix caching is off"

        gaps["repeats"] = gap_between(reference, self._alone(self._new_salts()))
        gaps["batch"] = max(gap_between(reference, self._batch(pause)) for pause in (0, 2))

        if self._config.scheduler_config.enable_chunked_prefill:
            self._steps = 0
            with self._smaller_budget():
                chunked = self._alone(self._new_salts())
            if self._steps > whole_prompt_steps:
                gaps["chunking"] = gap_between(reference, chunked)
            else:
                skipped["chunking"] = "a smaller budget cut no prompt differently"
        else:
            skipped["chunking"] = "chunked prefill is off"

        seen["tokens_per_second"] = max(self._speed() for _ in range(TIMED_ROUNDS))
        return seen

    def _new_salts(self) -> list[str]:
        # Only requests with the same salt share cache blocks, so hits happen on purpose alone.
        return [f"salt-{next(self._serials)}" for _ in self._prompts]

    def _alone(self, salts: Sequence[str]) -> Run:
        requests = zip(self._prompts, salts, strict=True)
        return [_completion(self._generate([request])[0]) for request in requests]

    def _batch(self, pause: int) -> Run:
        """With a pause between arrivals, prefills share their steps with others' decoding."""
        requests = list(zip(self._prompts, self._new_salts(), strict=True))
        return [_completion(output) for output in self._generate(requests, pause=pause)]

    def _speed(self) -> float:
        # Each prompt comes twice, so that batching and prefix caching can both pay.
        requests = 2 * list(zip(self._prompts, self._new_salts(), strict=True))
        start = time.perf_counter()
        self._generate(requests, logprobs=None)
        return len(requests) * NEW_TOKENS / (time.perf_counter() - start)

    @contextmanager
    def _smaller_budget(self) -> Iterator[None]:
        # In the live scheduler: a second boot would mix its own variance into this one.
        scheduler = self._engine.engine_core.engine_core.scheduler
        budget = scheduler.max_num_scheduled_tokens
        scheduler.max_num_scheduled_tokens = max(1, min(budget, len(self._prompts[0])) // 4 - 1)
        try:
            yield
        finally:
            scheduler.max_num_scheduled_tokens = budget

    def _generate(
        self,
        requests: Sequence[tuple[list[int], str]],
        *,
        pause: int = 0,
        logprobs: int | None = TOP_LOGPROBS,
    ) -> list[Any]:
        from vllm import SamplingParams

        params = SamplingParams(
            temperature=0,
            max_tokens=NEW_TOKENS,
            ignore_eos=True,
            logprobs=logprobs,
            detokenize=False,
        )
        outputs: dict[str, Any] = {}

        def step() -> None:
            self._steps += 1
            outputs.update((output.request_id, output) for output in self._engine.step())

        names = [str(next(self._serials)) for _ in requests]
        for name, (tokens, salt) in zip(names, requests, strict=True):
            self._engine.add_request(name, {"prompt_token_ids": tokens, "cache_salt": salt}, params)
            for _ in range(pause):
                step()
        while self._engine.has_unfinished_requests():
            step()
        self._cached_tokens += sum(outputs[name].num_cached_tokens or 0 for name in names)
        return [outputs[name] for name in names]


def _completion(output: Any) -> list[Step]:
    completion = output.outputs[0]
    steps = []
    for token, likeliest in zip(completion.token_ids, completion.logprobs, strict=True):
        # Masked tokens are -inf, and may fill the list where few tokens are allowed.
        top = [(t, entry.logprob) for t, entry in likeliest.items() if entry.logprob != -math.inf]
        if not top or not all(math.isfinite(logprob) for _, logprob in top):
            raise ValueError(f"The engine gave logprobs that are no numbers: {top}. Check dtype.")
        steps.append(Step(token=token, top=top))
    return steps
