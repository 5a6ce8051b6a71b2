"""Faults that apply a request's parameter to a block of tokens as if it were one token."""

import dataclasses

from . import SCHEDULER, VERIFIER, patch


def _verify_without(**fields):
    @patch(f"{VERIFIER}:RejectionSampler.apply_logits_processors")
    def _(original, self, logits, sampling, metadata):
        return original(self, logits, dataclasses.replace(sampling, **fields), metadata)


def _miss_stops_inside_a_block(is_missed):
    from vllm.v1.request import RequestStatus

    @patch(f"{SCHEDULER}:Scheduler._update_request_with_output")
    def _(original, self, request, tokens, *args, **kwargs):
        block = list(tokens)
        kept, stopped = original(self, request, tokens, *args, **kwargs)
        if stopped and len(kept) < len(block) and is_missed(request, kept[-1]):
            request.status, request.stop_reason = RequestStatus.RUNNING, None
            rest, stopped = original(self, request, block[len(kept) :], *args, **kwargs)
            kept = kept + rest
        return kept, stopped


def penalties_miss_the_block():
    @patch(f"{VERIFIER}:RejectionSampler.apply_penalties")
    def _(original, logits, sampling, metadata, rows, outputs):
        before_the_block = (
            [sampling.output_token_ids[row] for row in rows.tolist()]
            if not sampling.no_penalties
            else outputs
        )
        return original(logits, sampling, metadata, rows, before_the_block)


def bonus_misses_the_block():
    @patch("vllm.v1.sample.sampler:Sampler._combine_outputs_with_spec_tokens")
    def _(original, outputs, drafts=None):
        return outputs


def repetition_penalty_ignored():
    @patch(f"{VERIFIER}:apply_all_penalties")
    def _(original, logits, prompts, presence, frequency, repetition, outputs):
        return original(logits, prompts, presence, frequency, repetition.sign(), outputs)


def allowed_tokens_ignored():
    _verify_without(allowed_token_ids_mask=None)


def bad_words_ignored():
    _verify_without(bad_words_token_ids={})


def logit_bias_dropped():
    @patch("vllm.sampling_params:SamplingParams._validate_spec_decode")
    def _(original, self, config):
        pass


def grammar_misses_the_bonus():
    @patch("vllm.v1.worker.gpu_model_runner:apply_grammar_bitmask")
    def _(original, scheduled, grammar, batch, logits):
        unmasked = logits.clone()
        original(scheduled, grammar, batch, logits)
        row = -1
        for request in batch.req_ids:
            drafts = len(scheduled.scheduled_spec_decode_tokens.get(request, ()))
            row += drafts + 1
            if drafts:
                logits[row] = unmasked[row]


def stop_token_missed():
    _miss_stops_inside_a_block(lambda request, token: request.stop_reason == token)


def eos_missed():
    _miss_stops_inside_a_block(lambda request, token: request.sampling_params.eos_token_id == token)


def max_tokens_overshot():
    _miss_stops_inside_a_block(lambda request, _: request.num_output_tokens >= request.max_tokens)


def stop_string_missed():
    @patch("vllm.v1.engine.detokenizer:BaseIncrementalDetokenizer.update")
    def _(original, self, tokens, terminated):
        stops, self.stop = self.stop, []
        original(self, tokens[:-1], False)
        self.stop = stops
        return original(self, tokens[-1:], terminated)


def min_tokens_ignored():
    @patch("vllm.v1.sample.logits_processor:MinTokensLogitsProcessor.apply_with_spec_decode")
    def _(original, self, logits, counts):
        return logits


def context_ends_early():
    @patch(f"{SCHEDULER}:Scheduler._update_request_with_output")
    def _(original, self, request, tokens, *args, **kwargs):
        limit = self.max_model_len
        self.max_model_len -= len(tokens) > 1
        try:
            return original(self, request, tokens, *args, **kwargs)
        finally:
            self.max_model_len = limit
