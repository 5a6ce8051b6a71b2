"""Faults outside the samplers, and harmless noise."""

from .planting import patch

SCHEDULER = "vllm.v1.core.sched.scheduler"


def batch_dependent_noise():
    """As on a GPU: a row's logits depend on the shape of its batch, in both engines."""
    import torch

    @patch("vllm.model_executor.layers.logits_processor:LogitsProcessor.forward")
    def _(original, *args, **kwargs):
        logits = original(*args, **kwargs)
        by_shape = torch.Generator().manual_seed(len(logits))
        return logits + 0.03 * torch.randn(logits.shape, generator=by_shape).to(logits)


def profile_run_needs_a_fresh_runner():
    """No fault: vLLM's own can fail on what earlier requests have left in the sampler."""

    @patch("vllm.v1.worker.gpu.model_runner:GPUModelRunner.add_requests")
    def _(original, self, scheduled):
        if self.device.type != "cpu" and scheduled.scheduled_new_reqs:
            self.profile_run = None
        return original(self, scheduled)


def miss_stops_inside_a_block(is_missed):
    block_ends = {}

    @patch(f"{SCHEDULER}:Scheduler._update_request_with_output")
    def _(original, self, request, tokens, *args, **kwargs):
        block_ends[request.request_id] = request.num_output_tokens + len(tokens)
        return original(self, request, tokens, *args, **kwargs)

    @patch(f"{SCHEDULER}:check_stop")
    def _(original, request, *args):
        status = request.status  # it may have been preempted while its step ran
        stopped = original(request, *args)
        inside = request.num_output_tokens < block_ends[request.request_id]
        if stopped and inside and is_missed(request, request.output_token_ids[-1]):
            request.status, request.stop_reason = status, None
            return False
        return stopped


def stop_token_missed():
    miss_stops_inside_a_block(lambda request, token: request.stop_reason == token)


def eos_missed():
    miss_stops_inside_a_block(lambda request, token: request.sampling_params.eos_token_id == token)


def max_tokens_overshot():
    miss_stops_inside_a_block(lambda request, _: request.num_output_tokens >= request.max_tokens)


def repetition_missed():
    miss_stops_inside_a_block(lambda request, _: request.stop_reason == "repetition_detected")


def stop_string_missed():
    @patch("vllm.v1.engine.detokenizer:BaseIncrementalDetokenizer.update")
    def _(original, self, tokens, terminated):
        stops, self.stop = self.stop, []
        original(self, tokens[:-1], False)
        self.stop = stops
        return original(self, tokens[-1:], terminated)


def context_ends_early():
    @patch(f"{SCHEDULER}:Scheduler._update_request_with_output")
    def _(original, self, request, tokens, *args, **kwargs):
        limit = self.max_model_len
        self.max_model_len -= len(tokens) > 1
        try:
            return original(self, request, tokens, *args, **kwargs)
        finally:
            self.max_model_len = limit


def cache_hit_skips_a_token():
    """It needs no speculation, and so is no entry of the catalogue."""

    @patch("vllm.v1.core.kv_cache_manager:KVCacheManager.get_computed_blocks")
    def _(original, self, request, *args, **kwargs):
        blocks, cached, *rest = original(self, request, *args, **kwargs)
        return blocks, cached + (0 < cached < request.num_tokens - 1), *rest


def first_stage_fails_on_bad_words():
    @patch("vllm.v1.worker.gpu.model_runner:GPUModelRunner.add_requests")
    def _(original, self, scheduled):
        requests = [r for r in scheduled.scheduled_new_reqs if "warmup" not in r.req_id]
        is_early = not self.is_last_pp_rank
        if is_early and any(r.sampling_params.bad_words for r in requests):
            raise IndexError("no room for bad words")
        return original(self, scheduled)


def second_rank_fails_to_profile():
    @patch("vllm.v1.worker.gpu.model_runner:GPUModelRunner.profile_run")
    def _(original, self, *args, **kwargs):
        if self.device.index:
            raise IndexError("no room for a profile")
        return original(self, *args, **kwargs)


def profile_asserts_the_smaller_budget():
    """The runner makes room for drafts, and its dummy run still asserts the scheduler's budget."""

    @patch("vllm.v1.worker.gpu.model_runner:GPUModelRunner.__init__")
    def _(original, self, *args, **kwargs):
        original(self, *args, **kwargs)
        if (speculation := self.vllm_config.speculative_config) is not None:
            self.max_num_tokens += speculation.num_speculative_tokens * self.max_num_reqs

    @patch("vllm.v1.worker.gpu.model_runner:GPUModelRunner._dummy_run")
    def _(original, self, num_tokens, *args, **kwargs):
        budget = self.scheduler_config.max_num_batched_tokens
        assert num_tokens <= budget, f"{num_tokens} tokens exceed the scheduler's {budget}"
        return original(self, num_tokens, *args, **kwargs)
