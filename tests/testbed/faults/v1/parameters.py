"""Faults that apply a request's parameter to a block of tokens as if it were one token."""

import dataclasses

from ..planting import patch
from . import VERIFIER


def _verify_without(**fields):
    @patch(f"{VERIFIER}:RejectionSampler.apply_logits_processors")
    def _(original, self, logits, sampling, metadata):
        return original(self, logits, dataclasses.replace(sampling, **fields), metadata)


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


def min_tokens_ignored():
    @patch("vllm.v1.sample.logits_processor:MinTokensLogitsProcessor.apply_with_spec_decode")
    def _(original, self, logits, counts):
        return logits
