"""Faults that apply a request's parameter to a block of tokens as if it were one token."""

import dataclasses
import inspect

import numpy as np
import torch

from .planting import edit_kernel, patch
from .verifier import SAMPLE, VERIFIER, while_verifying


def _verify_with(target, argument, change):
    @while_verifying(f"{SAMPLE}.{target}")
    def _(original, *args, **kwargs):
        call = inspect.signature(original).bind(*args, **kwargs)
        call.arguments[argument] = change(call.arguments[argument])
        return original(*call.args, **call.kwargs)


def _without_bonus_rows(offsets):
    return offsets * (offsets.roll(-1) > 0)


def penalties_miss_the_block():
    _verify_with("penalties:apply_penalties", "expanded_local_pos", torch.zeros_like)


def bonus_misses_the_block():
    _verify_with("penalties:apply_penalties", "expanded_local_pos", _without_bonus_rows)


def repetition_penalty_ignored():
    _verify_with("penalties:apply_penalties", "repetition_penalty", torch.ones_like)


def allowed_tokens_ignored():
    _verify_with("logit_bias:apply_logit_bias", "num_allowed_token_ids", torch.zeros_like)


def logit_bias_dropped():
    _verify_with("logit_bias:apply_logit_bias", "num_logit_bias", torch.zeros_like)


def min_tokens_ignored():
    _verify_with("logit_bias:apply_logit_bias", "min_lens", torch.zeros_like)


def min_tokens_misses_the_bonus():
    """A real bug of vLLM 0.32: the bonus position counts the output before the block."""

    def rewound(ctx):
        offsets = ctx.expanded_local_pos
        return dataclasses.replace(ctx, pos=ctx.pos - offsets + _without_bonus_rows(offsets))

    _verify_with("logit_bias:LogitBiasState.apply", "ctx", rewound)


def bad_words_ignored():
    _verify_with("bad_words:apply_bad_words", "num_bad_words", torch.zeros_like)


def grammar_misses_the_bonus():
    edit_kernel(
        "vllm.v1.worker.gpu.structured_outputs:_apply_grammar_bitmask_kernel",
        "< num_req_logits",
        "< tl.maximum(num_req_logits - 1, 1)",
    )


def min_p_ignored():
    _verify_with("states:apply_min_p", "min_p", torch.zeros_like)


def thinking_budget_misses_the_block():
    _verify_with("thinking_budget:apply_thinking_budget", "expanded_local_pos", torch.zeros_like)


def adapter_misses_the_drafts():
    @patch("vllm.v1.worker.gpu.lora_utils:LoraState.make_lora_inputs")
    def _(original, self, names, slots, scheduled, logits):
        by_logit, by_token, active = original(self, names, slots, scheduled, logits)
        is_verified = (logits > 1).repeat(scheduled)
        return by_logit, tuple(np.where(is_verified, 0, by_token).tolist()), active


def drafts_get_the_first_adapter():
    @patch("vllm.v1.worker.gpu.lora_utils:LoraState.make_lora_inputs")
    def _(original, self, names, slots, scheduled, logits):
        by_logit, by_token, active = original(self, names, slots, scheduled, logits)
        is_verified = (logits > 1).repeat(scheduled) & (1 in by_token)
        first = np.minimum(by_token, 1)
        return by_logit, tuple(np.where(is_verified, first, by_token).tolist()), active


def token_ids_of_a_neighbour():
    @patch(f"{VERIFIER}:compute_topk_scores")
    def _(original, *args, expanded_idx_mapping, **kwargs):
        return original(*args, expanded_idx_mapping=expanded_idx_mapping.roll(1), **kwargs)
