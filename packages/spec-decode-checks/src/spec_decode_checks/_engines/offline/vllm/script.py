"""vLLM's part of a reproducer."""

import os
from typing import Any

from ...script_data import (
    COUNTS_DRAFTS,
    LOGPROBS_MODE,
    MODEL,
    PARAMETERS,
    SETTINGS,
    SPECULATIVE_CONFIG,
)
from .inputs import prepare


def start() -> Any:
    os.environ.setdefault("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
    from vllm import LLM

    settings = SETTINGS | {"speculative_config": SPECULATIVE_CONFIG, "logprobs_mode": LOGPROBS_MODE}
    settings |= {"per_request_spec_decode_metrics": "detailed"} if COUNTS_DRAFTS else {}
    return LLM(MODEL, **settings)


def tokenize(llm: Any, text: str) -> list[int]:
    return list(llm.get_tokenizer().encode(text))


class Answer:
    def __init__(self, results: list[Any], index: int) -> None:
        self.results = results
        self.parts = [part for result in results for part in result.outputs if part.index == index]
        self.tokens = [token for part in self.parts for token in part.token_ids]
        self.text = "".join(part.text for part in self.parts)
        self.finish_reason = self.parts[-1].finish_reason

    @property
    def logprobs(self) -> list[dict[int, float]]:
        rows = [row for part in self.parts for row in part.logprobs or []]
        return [{token: entry.logprob for token, entry in row.items()} for row in rows]

    @property
    def ranks(self) -> list[int]:
        rows = [row for part in self.parts for row in part.logprobs or []]
        return [row[token].rank for token, row in zip(self.tokens, rows, strict=False)]

    @property
    def prompt_logprobs(self) -> list[dict[int, float]]:
        rows: list[Any] = next(filter(None, (each.prompt_logprobs for each in self.results)), [])
        return [{token: entry.logprob for token, entry in (row or {}).items()} for row in rows]

    @property
    def prompt_token_id_logprobs(self) -> list[dict[int, float]]:
        given = (each.prompt_token_id_logprobs for each in self.results)
        rows = next(rows.tolist() for rows in given if rows is not None)
        return [{}, *(dict(enumerate(row)) for row in rows)]

    def field(self, name: str) -> Any:
        return getattr(self.parts[-1] if hasattr(self.parts[-1], name) else self.results[-1], name)

    @property
    def chunks(self) -> list[tuple[int, int]]:
        return [(len(part.token_ids), len(part.logprobs or [])) for part in self.parts]

    @property
    def drafts(self) -> list[tuple[int, int]]:
        metrics = self.parts[-1].spec_decode_metrics
        drafted = getattr(metrics, "per_step_verified", getattr(metrics, "per_step_drafted", []))
        return list(zip(drafted, getattr(metrics, "per_step_accepted", []), strict=False))


def read(results: list[Any]) -> list[Answer]:
    indexes = {output.index for result in results for output in result.outputs}
    return [Answer(results, index) for index in sorted(indexes)]


def generate(llm: Any, steps: list[Any]) -> list[list[Answer]]:
    each = [prepare(llm, PARAMETERS | step).values() for step in steps]
    prompts, params, loras, priorities = map(list, zip(*each, strict=True))
    results = llm.generate(prompts, params, lora_request=loras, priority=priorities, use_tqdm=False)
    return [read([result]) for result in results]


class Batch:
    def __init__(self, llm: Any) -> None:
        self.llm, self.engine = llm, llm.llm_engine
        self.results: list[list[Any]] = []
        self.is_a_stream: dict[int, bool] = {}  # of those that are running
        self.afterwards: list[Any] = []

    def submit(self, request: dict[str, Any]) -> None:
        arguments = prepare(self.llm, PARAMETERS | request)
        self.engine.add_request(str(len(self.results)), **arguments)
        self.is_a_stream[len(self.results)] = arguments["params"].output_kind.name == "DELTA"
        self.results.append([])

    def step(self) -> None:
        for result in self.engine.step():
            number = int(result.request_id)
            earlier = self.results[number] if self.is_a_stream.get(number) else []
            self.results[number] = [*earlier, result]
            if result.finished:
                self.is_a_stream.pop(number, None)

    def wait(self, number: int, tokens: int) -> None:
        while number in self.is_a_stream:
            if any(len(answer.tokens) >= tokens for answer in read(self.results[number])):
                return
            self.step()

    def abort(self, number: int) -> None:
        if self.is_a_stream.pop(number, None) is not None:
            self.engine.abort_request([str(number)])

    def preempt(self) -> None:
        self.engine.reset_prefix_cache(reset_running_requests=True)

    def exhaust_kv_cache(self) -> None:
        pool = self.engine.engine_core.engine_core.scheduler.kv_cache_manager.block_pool
        taken = pool.get_new_blocks(pool.get_num_free_blocks())
        self.afterwards.append(lambda: pool.free_blocks(taken))

    def profile(self) -> None:
        import torch

        with torch.inference_mode():
            self.llm.collective_rpc(lambda worker: worker.model_runner.profile_run())


def generate_in_steps(llm: Any, steps: list[Any]) -> list[list[Answer]]:
    batch = Batch(llm)
    for step in steps:
        batch.submit(step) if isinstance(step, dict) else getattr(batch, step[0])(*step[1:])
    for undo in batch.afterwards:
        for _ in range(2000):
            if batch.is_a_stream:
                batch.step()
        undo()
    while batch.engine.has_unfinished_requests():
        batch.step()
    return [read(own) for own in batch.results]
