"""vLLM's `LLM`, driven step by step to see which tokens each verification emitted."""

import dataclasses
import inspect
import itertools
import os
from collections.abc import Sequence
from typing import Any

from .._engine import Completion, EngineInfo, Refusal, Request, TokenBudget, Tokens
from .._errors import UsageError
from .._scores import Scores
from .huggingface import TokenizerEngine
from .vllm_params import sampling_fields, verified_steps
from .vllm_worker import WorkerExtension

# Tight on purpose: verification tokens overflow it, and long prompts are prefilled in chunks.
_TOKEN_BUDGET = 128
_MAX_SEQUENCES = 64
_MAX_CONTEXT = 2048
_EXTENSION = f"{WorkerExtension.__module__}.{WorkerExtension.__qualname__}"


class VllmEngine(TokenizerEngine):
    def __init__(self, model: str, speculative_config: dict[str, Any] | None, **kwargs: Any):
        # This process is the engine's own already; one more would hide its tracebacks.
        os.environ.setdefault("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
        try:
            from vllm import LLM
            from vllm.exceptions import VLLMValidationError
        except ModuleNotFoundError as error:
            raise UsageError(
                f"cannot import vLLM ({error}): install the build for your accelerator"
            ) from error
        try:
            kwargs = _with_defaults(model, speculative_config, kwargs)
            self._llm = LLM(model, **kwargs)
        except (ValueError, TypeError, OSError, NotImplementedError, VLLMValidationError) as error:
            raise UsageError(f"vLLM refused its arguments: {error}") from error
        self._config = self._llm.llm_engine.vllm_config
        self._tokenizer = self._llm.get_tokenizer()
        self._request_ids = map(str, itertools.count())
        self._mode = "raw_logprobs"
        self._extended = kwargs["worker_extension_cls"] == _EXTENSION
        if self._extended:
            self._llm.collective_rpc("sdc_watch_steps")

    def info(self) -> EngineInfo:
        import vllm

        model, speculation = self._config.model_config, self._config.speculative_config
        looks_up = speculation is not None and speculation.prompt_lookup_max
        return EngineInfo(
            name=f"vLLM {vllm.__version__}",
            model=model.model,
            max_model_len=model.max_model_len,
            draft_length=speculation and speculation.num_speculative_tokens,
            lookup_range=(speculation.prompt_lookup_min, speculation.prompt_lookup_max)
            if looks_up
            else None,
            lookup_pads=bool(looks_up) and getattr(self._config, "use_v2_model_runner", True),
        )

    def generate(self, requests: Sequence[Request]) -> list[Completion | Refusal]:
        from vllm.sampling_params import StructuredOutputsParams

        if not self._use_mode(requests[0].logprobs_mode):
            return [Refusal("this engine's logprobs_mode cannot be switched")] * len(requests)
        jobs = []
        for request in requests:
            fields = sampling_fields(request)
            fields["max_tokens"] = request.max_tokens or self._config.model_config.max_model_len
            # Text is compared for greedy requests only, and decoding 20 tokens a position is slow.
            fields["detokenize"] = request.temperature == 0
            if request.regex is not None:
                fields["structured_outputs"] = StructuredOutputsParams(regex=request.regex)
            jobs.append((request.prompt, fields))
        return [
            result if isinstance(result, Refusal) else _completion(request, *result)
            for request, result in zip(requests, self._run(jobs), strict=True)
        ]

    def score(self, pairs: Sequence[tuple[Tokens, Tokens]], top: int) -> list[Scores | Refusal]:
        self._use_mode("raw_logprobs")
        fields = {"max_tokens": 1, "temperature": 0, "prompt_logprobs": top, "detokenize": False}
        results = self._run([(prompt + tokens, fields) for prompt, tokens in pairs])
        return [
            result
            if isinstance(result, Refusal)
            else _scores(tokens, result[0].prompt_logprobs, top, skip=len(prompt))
            for (prompt, tokens), result in zip(pairs, results, strict=True)
        ]

    def close(self) -> None:
        self._llm.llm_engine.engine_core.shutdown()

    def _token_budget(self) -> TokenBudget | None:
        if not self._extended:
            return None
        runner_tokens, peak_verified = self._llm.collective_rpc("sdc_token_budget")[0]
        return TokenBudget(
            scheduler_tokens=self._config.scheduler_config.max_num_batched_tokens,
            runner_tokens=runner_tokens,
            max_sequences=self._config.scheduler_config.max_num_seqs,
            peak_verified=peak_verified,
        )

    def _profile_run(self) -> None:
        self._llm.collective_rpc("sdc_profile_run")

    def _use_mode(self, mode: str) -> bool:
        if mode != self._mode and self._extended:
            switched = self._llm.collective_rpc("sdc_set_logprobs_mode", args=(mode,))
            self._mode = mode if any(switched) else self._mode
        return mode == self._mode

    def _run(
        self, jobs: Sequence[tuple[Tokens, dict[str, Any]]]
    ) -> list[tuple[Any, list[int]] | Refusal]:
        """Return each job's final output, with its length after each step."""
        from vllm import SamplingParams, exceptions

        refusals = (ValueError, exceptions.VLLMValidationError)
        engine = self._llm.llm_engine
        names = [next(self._request_ids) for _ in jobs]
        results: dict[str, tuple[Any, list[int]] | Refusal] = {}
        lengths: dict[str, list[int]] = {name: [0] for name in names}
        for name, (prompt, fields) in zip(names, jobs, strict=True):
            try:
                params = SamplingParams(**fields, flat_logprobs=True)
                engine.add_request(name, {"prompt_token_ids": list(prompt)}, params)
            except refusals as error:
                results[name] = Refusal(str(error))
        while engine.has_unfinished_requests():
            for output in engine.step():
                lengths[output.request_id].append(len(output.outputs[0].token_ids))
                if output.finished:
                    results[output.request_id] = output, lengths[output.request_id]
        return [results[name] for name in names]


def _with_defaults(
    model: str, speculative_config: dict[str, Any] | None, given: dict[str, Any]
) -> dict[str, Any]:
    from vllm import EngineArgs
    from vllm.config import ModelConfig

    sequences = given.get("max_num_seqs") or min(
        _MAX_SEQUENCES, given.get("max_num_batched_tokens") or _MAX_SEQUENCES
    )
    kwargs = {"max_num_seqs": sequences, "worker_extension_cls": _EXTENSION, **given}
    known = inspect.signature(ModelConfig).parameters
    own = ModelConfig(model, **{name: given[name] for name in given.keys() & known})
    kwargs.setdefault("max_model_len", min(own.max_model_len, _MAX_CONTEXT))
    # vLLM refuses a budget that is smaller than an input which it may not cut into chunks.
    whole_images = own.is_multimodal_model and (
        own.is_mm_prefix_lm or own.is_encoder_decoder or given.get("disable_chunked_mm_input")
    )
    if given.get("enable_chunked_prefill") is not False and not whole_images:
        kwargs.setdefault("max_num_batched_tokens", max(_TOKEN_BUDGET, sequences))
    if speculative_config is not None:
        kwargs["speculative_config"] = speculative_config
        if any(f.name == "per_request_spec_decode_metrics" for f in dataclasses.fields(EngineArgs)):
            kwargs["per_request_spec_decode_metrics"] = "detailed"
    # Each request names its own mode.
    return {**kwargs, "logprobs_mode": "raw_logprobs"}


def _completion(request: Request, result: Any, lengths: list[int]) -> Completion:
    output = result.outputs[0]
    tokens = tuple(output.token_ids)
    blocks = tuple(b - a for a, b in itertools.pairwise(lengths) if b > a)
    if (metrics := getattr(output, "spec_decode_metrics", None)) is not None:
        drafts = verified_steps(lambda name: getattr(metrics, name, None))
    else:
        drafts = ()
    return Completion(
        tokens=tokens,
        text=output.text,
        finish_reason=str(output.finish_reason),
        logprobs=_scores(tokens, output.logprobs, request.logprobs) if request.logprobs else None,
        drafts=drafts,
        blocks=blocks,
    )


def _scores(tokens: Tokens, flat: Any, top: int, skip: int = 0) -> Scores:
    """In vLLM's flat logprobs, each position starts with the emitted token and its rank."""
    spans = list(zip(flat.start_indices[skip:], flat.end_indices[skip:], strict=True))
    rows = [dict(zip(flat.token_ids[a:b], flat.logprobs[a:b], strict=True)) for a, b in spans]
    ranks = [flat.ranks[a] if b > a else 0 for a, b in spans]
    return Scores.from_mappings(tokens, rows, top, ranks)
