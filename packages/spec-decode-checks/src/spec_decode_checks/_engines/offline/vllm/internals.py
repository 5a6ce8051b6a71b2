"""All that reaches into vLLM's internals, chosen by feature and not by version."""

import contextlib
import functools
import importlib
import os
from concurrent.futures import Future
from typing import Any, Self

# Each worker imports this module, and must watch a branch's files though none of them has probes.
from .... import _line_probe  # noqa: F401
from ...crashes import telling_of_a_crash

_OF_EVERY_BOOT = (
    "compressed_tensors",
    "transformers.generation.utils",
    "vllm.entrypoints.common.cli_args",
    "vllm.model_executor.layers.rotary_embedding",
    "vllm.model_executor.models.transformers",
    "vllm.v1.attention.backends.triton_attn",
)
_RUN_THE_MODEL = (
    "determine_available_memory",
    "initialize_from_config",
    "compile_or_warm_up_model",
    "execute_model",
    "sample_tokens",
)


def import_frontend() -> str:
    from vllm import LLM  # noqa: F401
    from vllm.platforms import current_platform

    return str(current_platform.device_type)


def import_worker() -> str:
    from vllm.platforms import current_platform
    from vllm.plugins import load_general_plugins

    load_general_plugins()  # as in a boot, since they may patch what these modules import
    if current_platform.is_cuda_alike() or current_platform.is_xpu():
        for module in ("engine.core", "worker.gpu_worker", "worker.gpu.model_runner"):
            importlib.import_module(f"vllm.v1.{module}")
        for module in _OF_EVERY_BOOT:
            with contextlib.suppress(ImportError):
                importlib.import_module(module)
        with contextlib.suppress(ImportError):
            from triton.runtime.cache import triton_key

            triton_key()  # it reads all of Triton, once a process
    return str(current_platform.device_type)


def _of_the_core(engine: Any, name: str) -> Any:
    """None if the engine's core has a process of its own."""
    return getattr(getattr(engine.engine_core, "engine_core", None), name, None)


def block_pool(engine: Any) -> Any:
    scheduler = _of_the_core(engine, "scheduler")
    return getattr(getattr(scheduler, "kv_cache_manager", None), "block_pool", None)


def pace_grammars(engine: Any) -> None:
    """Have each grammar take one step to compile, so that a scenario's batches always repeat."""
    executor = getattr(_of_the_core(engine, "structured_output_manager"), "executor", None)
    if executor is None:
        return
    step, submit, waiting = engine.step, executor.submit, []

    def put_off(*arguments: Any) -> Future[Any]:
        waiting.append((promised := Future[Any](), arguments))
        return promised

    def step_and_compile() -> Any:
        results = step()
        while waiting:
            promised, arguments = waiting.pop(0)
            if promised.set_running_or_notify_cancel():
                error = (done := submit(*arguments)).exception()
                promised.set_exception(error) if error else promised.set_result(done.result())
        return results

    executor.submit, engine.step = put_off, step_and_compile


def remember_token_texts(tokenizer: Any) -> None:
    """vLLM decodes each token of each logprob anew, which can take longer than a step."""
    decode = tokenizer.decode
    text_of = functools.cache(lambda token: decode([token]))

    def remembering(*args: Any, **kwargs: Any) -> Any:
        match args:
            case ([int(token)],) if not kwargs:
                return text_of(token)
        return decode(*args, **kwargs)

    tokenizer.decode = remembering


def takes_images(llm: Any) -> bool:
    processor = getattr(llm.llm_engine.renderer, "mm_processor", None)
    return processor is not None and bool(processor.info.allowed_mm_limits.get("image"))


class WorkerExtension:
    """It runs inside vLLM's worker, as its `worker_extension_cls`."""

    model_runner: Any
    vllm_config: Any
    sdc_drivers_pid = 0
    _sdc_peak_verified = 0

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Nothing else of an extension runs before the boot."""
        worker = super().__new__(cls)
        if os.getpid() != cls.sdc_drivers_pid:
            for name in filter(functools.partial(hasattr, cls), _RUN_THE_MODEL):
                setattr(worker, name, telling_of_a_crash()(getattr(worker, name)))
        return worker

    def sdc_watch_steps(self) -> None:
        execute = self.model_runner.execute_model
        slots = getattr(self.vllm_config.speculative_config, "max_num_new_slots_for_drafting", 0)

        def watched(scheduled: Any, *args: Any, **kwargs: Any) -> Any:
            drafts = scheduled.scheduled_spec_decode_tokens
            counts = scheduled.num_scheduled_tokens.items()
            if drafts:
                decoded = sum(n + slots for request, n in counts if n == 1 or request in drafts)
                self._sdc_peak_verified = max(self._sdc_peak_verified, decoded)
            return execute(scheduled, *args, **kwargs)

        self.model_runner.execute_model = watched

    def sdc_token_budget(self) -> list[int]:
        return [self.model_runner.max_num_tokens, self._sdc_peak_verified]

    def sdc_profile_run(self) -> None:
        """Any other worker has made it at boot, the only time at which vLLM expects it."""
        import torch

        if self.model_runner.device.type == "cpu":
            with torch.inference_mode():
                self.model_runner.profile_run()

    def sdc_set_logprobs_mode(self, mode: str) -> bool:
        """Switch a setting that vLLM fixes at boot, which saves six boots a run."""
        runner = self.model_runner
        sampler = getattr(runner, "sampler", None)
        if sampler is None or not hasattr(sampler, "logprobs_mode"):
            return False
        if hasattr(sampler, "topk_topp_sampler"):
            # The V1 runner's samplers choose their kernels in their constructors.
            runner.sampler = type(sampler)(mode, use_fp64_gumbel=sampler.use_fp64_gumbel)
            if (verifier := getattr(runner, "rejection_sampler", None)) is not None:
                runner.rejection_sampler = type(verifier)(
                    runner.sampler, runner.speculative_config, runner.device
                )
        else:
            sampler.logprobs_mode = mode
        return True


def client_error() -> type[Exception]:
    """What a server answers with a status of 4xx."""
    from vllm import exceptions

    found: type[Exception] = getattr(exceptions, "VLLMClientError", exceptions.VLLMValidationError)
    return found
