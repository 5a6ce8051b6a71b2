"""Faults in greedy verification, in the logprobs that come with it, and in the token budget."""

import threading

import numpy as np

from .planting import patch
from .verifier import SAMPLE, VERIFIER, while_verifying


def _change_logits(change):
    """`change` gets the logits, and masks of the rows that verify a draft and that follow one."""

    @patch(f"{VERIFIER}:RejectionSampler.__call__")
    def _(original, self, logits, batch, *rest):
        follows_a_draft = batch.expanded_local_pos > 0
        change(logits, follows_a_draft.roll(-1), follows_a_draft)
        return original(self, logits, batch, *rest)


def logits_one_percent_off():
    def scale(logits, verifies, follows):
        logits[verifies] *= 1.01

    _change_logits(scale)


def bonus_from_the_row_before():
    def shift(logits, verifies, follows):
        bonus = follows & ~verifies
        logits[bonus] = logits[bonus.roll(-1)]

    _change_logits(shift)


def near_miss_accepted():
    @patch(f"{VERIFIER}:rejection_sample")
    def _(original, logits, cache, drafts, starts, pos, reqs, slots, offsets, heat, *rest, **kw):
        rows = ((offsets.roll(-1) > 0) & (heat[slots] == 0)).nonzero()[:, 0]
        logits = logits.clone()
        logits[rows, drafts[rows + 1].long()] += 0.1
        return original(logits, cache, drafts, starts, pos, reqs, slots, offsets, heat, *rest, **kw)


def logprobs_assume_equal_drafts():
    @patch(f"{VERIFIER}:RejectionSampler._get_logprobs_tensors")
    def _(original, self, sampled, counts, logits, starts, starts_np, *rest):
        block = self.num_speculative_steps + 1
        equal = np.minimum(np.arange(len(starts_np)) * block, len(logits) - 1)
        return original(self, sampled, counts, logits, starts, equal, *rest)


def logprobs_shift_in_chunked_prefill():
    @patch("vllm.v1.worker.gpu.async_utils:AsyncOutput.get_output")
    def _(original, self):
        output = original(self)
        unfinished = sum(not tokens for tokens in output.sampled_token_ids)
        if output.logprobs and (starts := output.logprobs.cu_num_generated_tokens):
            starts[:] = [max(start - unfinished, 0) for start in starts]
        return output


def ranks_one_too_high():
    @patch(f"{VERIFIER}:compute_topk_scores")
    def _(original, *args, **kwargs):
        tensors = original(*args, **kwargs)
        return tensors._replace(selected_token_ranks=tensors.selected_token_ranks + 1)


def raw_logprobs_penalised():
    """The processors work in place, on the logits that raw logprobs are then taken from."""

    @patch(f"{VERIFIER}:RejectionSampler._verify")
    def _(original, self, logits, *rest):
        processed, *verified = original(self, logits, *rest)
        return logits.copy_(processed), *verified


def processed_logprobs_raw():
    @patch(f"{VERIFIER}:RejectionSampler._verify")
    def _(original, self, logits, *rest):
        return logits, *original(self, logits, *rest)[1:]


def logits_mode_gives_logprobs():
    @patch(f"{VERIFIER}:compute_topk_scores")
    def _(original, *args, **kwargs):
        return original(*args, **kwargs | {"logits_mode": False})


def full_batch_overflows():
    """A buffer has a row for each sequence, where it needs one for each draft."""

    @patch(f"{VERIFIER}:RejectionSampler.__call__")
    def _(original, self, logits, batch, *rest):
        drafts = batch.expanded_local_pos[batch.expanded_local_pos > 0]
        drafts.new_empty(self.sampler.sampling_states.max_num_reqs)[: len(drafts)] = drafts
        return original(self, logits, batch, *rest)


def hang_on_allowed_tokens():
    @while_verifying(f"{SAMPLE}.logit_bias:LogitBiasState.apply")
    def _(original, self, logits, ctx):
        if self.num_allowed_token_ids.np[ctx.idx_mapping_np].any():
            threading.Event().wait()
        return original(self, logits, ctx)


def drafter_dies_after_a_long_prompt():
    longest = [0]

    @patch("vllm.v1.worker.gpu.spec_decode.ngram.speculator:NgramGPUSpeculator.propose")
    def _(original, self, input_batch, *args, **kwargs):
        drafts = original(self, input_batch, *args, **kwargs)
        if not kwargs.get("dummy_run"):
            longest[0] = max(longest[0], int(input_batch.seq_lens[: input_batch.num_reqs].max()))
        return drafts.fill_(1) if longest[0] > 200 else drafts
