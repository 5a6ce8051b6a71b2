"""vLLM's `LLM`, driven step by step to see which tokens each verification emitted."""

import contextlib
import itertools
import os
from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError

from ...._model.errors import RefusedArguments, UsageError
from ...._model.requests import Chat, Prompt, Refusal, Tokens
from ...._model.scenario import (
    Abort,
    ExhaustKvCache,
    Preempt,
    ProfileRun,
    ReadBudget,
    Refused,
    Scenario,
    Submit,
    TokenBudget,
    Trace,
    Wait,
    submits,
)
from ...._model.scores import Scores
from ...._model.side import Description, EngineInfo, Feature, Layout, Setup
from ...answers import MalformedAnswer
from ...interface import Driver
from ...setup import own_setup
from .._huggingface import WithTokenizer
from .answers import Expectations, scores_in
from .boot_errors import is_a_refusal
from .cache_bound import CacheBound
from .defaults import EXTENSION, with_defaults
from .inputs import rendered
from .internals import (
    WorkerExtension,
    block_pool,
    client_error,
    import_frontend,
    import_worker,
    pace_grammars,
    remember_token_texts,
    takes_images,
)
from .requests import InFlight
from .routing import Routing
from .settings import SETTINGS

_OF_DELTA_NETS = ("linear_num_value_heads", "linear_attn_config")


class VllmEngine(WithTokenizer, Driver):
    imports, settings = (import_frontend, import_worker), SETTINGS

    def __init__(self, model: str, speculative_config: dict[str, Any] | None, **kwargs: Any):
        # This process is the engine's own already; one more would hide its tracebacks.
        os.environ.setdefault("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
        os.environ.setdefault("DO_NOT_TRACK", "1")  # or vLLM reports each boot to its server
        try:
            from vllm import LLM
        except ModuleNotFoundError as error:
            raise UsageError(
                f"cannot import vLLM ({error}): install the build for your accelerator"
            ) from error
        WorkerExtension.sdc_drivers_pid = os.getpid()
        try:
            kwargs = with_defaults(model, speculative_config, kwargs)
            self._llm = LLM(model, **kwargs)
        except Exception as error:
            if not (is_a_refusal(error, kwargs) or isinstance(error, client_error())):
                raise
            raise RefusedArguments(f"vLLM refused its arguments: {error}") from error
        self._config = self._llm.llm_engine.vllm_config
        self._tokenizer = self._llm.get_tokenizer()
        remember_token_texts(self._tokenizer)
        pace_grammars(self._llm.llm_engine)
        self._scenario_ids = itertools.count()
        self._expected = Expectations(
            CacheBound(self._config.kv_transfer_config is not None),
            self._tokenizer.decode,
            Routing() if kwargs.get("enable_return_routed_experts") else None,
        )
        self._mode = "raw_logprobs"
        self._extended = kwargs["worker_extension_cls"] == EXTENSION
        if self._extended:
            self._llm.collective_rpc("sdc_watch_steps")

    def describe(self) -> Description:
        return Description(
            info=self._info(),
            features=self._features(),
            speculates=self._config.speculative_config is not None,
            setup=self._setup(),
            layout=self._layout(),
        )

    def _info(self) -> EngineInfo:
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
            vocabulary_size=model.get_vocab_size(),
        )

    def _features(self) -> frozenset[Feature]:
        config, model = self._config, self._config.model_config
        has: dict[Feature, object] = {
            # vLLM cannot take the cache from a request whose blocks are in transfer.
            "preempt": config.kv_transfer_config is None,
            "squeeze": block_pool(self._llm.llm_engine) is not None,
            "token-budget": self._extended,
            "reasoning": config.structured_outputs_config.reasoning_parser,
            "lora": config.lora_config,
            "second-lora": config.lora_config,
            "images": takes_images(self._llm),
            "recurrent": model.is_hybrid or model.is_attention_free,
            "no-float32": config.lora_config
            or model.use_mla
            or model.quantization
            or any(hasattr(model.hf_text_config, name) for name in _OF_DELTA_NETS),
        }
        always: set[Feature] = {"text", "steps", "choices", "json-schema", "tools"}
        always |= {"vllm-parameters", "llm-parameters"}
        return frozenset(always | {feature for feature, given in has.items() if given})

    def _layout(self) -> Layout:
        cache, model = self._config.cache_config, self._config.model_config
        drafter = getattr(self._config.speculative_config, "draft_model_config", None)
        chunk = getattr(model.hf_text_config, "attention_chunk_size", None)
        return Layout(
            block_size=cache.block_size,
            cache_size=(cache.num_gpu_blocks or 0) * cache.block_size or None,
            sliding_window=model.get_sliding_window() or chunk,
            drafter_context=drafter and drafter.max_model_len,
        )

    def _setup(self) -> Setup:
        from vllm.platforms import current_platform

        model, scheduler = self._config.model_config, self._config.scheduler_config
        device = current_platform.device_type
        if not current_platform.is_cpu():
            with contextlib.suppress(NotImplementedError):
                device += f" ({current_platform.get_device_name()})"
        return own_setup(
            "vllm",
            device=device,
            dtype=str(model.dtype).removeprefix("torch."),
            defaults={
                "max_model_len": model.max_model_len,
                "max_num_seqs": scheduler.max_num_seqs,
                "max_num_batched_tokens": scheduler.max_num_batched_tokens,
            },
        )

    def tokenize(self, prompts: Sequence[Prompt | Chat]) -> list[Tokens | Refusal]:
        return [self._encode_chat(p) if isinstance(p, Chat) else self._encode(p) for p in prompts]

    def run(self, scenario: Scenario) -> Trace:
        requests = [submit.request for submit in submits(scenario)]
        if requests and not self._use_mode(requests[0].logprobs_mode):
            reason = "this engine's logprobs_mode cannot be switched"
            return tuple(Refused(number, reason) for number in range(len(requests)))
        if any(request.chat for request in requests) and takes_images(self._llm):
            # vLLM takes an image that it has processed, even to count its tokens, as sent.
            self._llm.reset_mm_cache()
        flight = InFlight(self._llm, next(self._scenario_ids), self._expected)
        for step in scenario:
            match step:
                case Submit():
                    flight.submit(step.request)
                case Wait(request, tokens):
                    flight.wait(request, tokens)
                case Abort(request):
                    flight.abort(request)
                case Preempt():
                    self._llm.llm_engine.reset_prefix_cache(reset_running_requests=True)
                case ExhaustKvCache():
                    flight.exhaust_kv_cache()
                case ProfileRun():
                    self._llm.collective_rpc("sdc_profile_run")
                case ReadBudget():
                    flight.finish()
                    flight.events.append(self._token_budget())
        flight.finish()
        return (*flight.events, flight.counted())

    def score(self, pairs: Sequence[tuple[Tokens, Tokens]], top: int) -> list[Scores | Refusal]:
        self._use_mode("raw_logprobs")
        fields = {"max_tokens": 1, "temperature": 0, "prompt_logprobs": top}
        fields |= {"detokenize": False, "flat_logprobs": True}
        flight = InFlight(self._llm, next(self._scenario_ids), self._expected)
        refusals = [flight.add(fields | {"prompt": [*prompt, *tokens]}) for prompt, tokens in pairs]
        flight.finish()

        def read(number: int) -> Scores | Refusal:
            (prompt, tokens), output = pairs[number], flight.outputs.get(number)
            try:
                return scores_in(tokens, [output and output.prompt_logprobs], top, len(prompt))
            except MalformedAnswer as error:
                return Refusal(str(error))

        return [refusal or read(number) for number, refusal in enumerate(refusals)]

    def close(self) -> None:
        self._llm.llm_engine.engine_core.shutdown()

    def _encode_chat(self, chat: Chat) -> Tokens | Refusal:
        try:
            return tuple(
                rendered(self._llm, chat.messages, [*chat.tools] or None)["prompt_token_ids"]
            )
        except (ValueError, TemplateError, client_error()) as error:
            return Refusal(str(error))

    def _token_budget(self) -> TokenBudget:
        runner_tokens, peak_verified = self._llm.collective_rpc("sdc_token_budget")[0]
        return TokenBudget(
            scheduler_tokens=self._config.scheduler_config.max_num_batched_tokens,
            runner_tokens=runner_tokens,
            max_sequences=self._config.scheduler_config.max_num_seqs,
            peak_verified=peak_verified,
        )

    def _use_mode(self, mode: str) -> bool:
        if mode != self._mode and self._extended:
            switched = self._llm.collective_rpc("sdc_set_logprobs_mode", args=(mode,))
            self._mode = mode if any(switched) else self._mode
        return mode == self._mode


DRIVER = VllmEngine
