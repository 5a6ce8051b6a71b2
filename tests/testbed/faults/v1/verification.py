"""Faults in greedy verification, in the logprobs that come with it, and in the token budget."""

import copy
import threading

from ..planting import patch
from . import PROPOSE, VERIFIER


def _change_logits(change):
    @patch(f"{VERIFIER}:RejectionSampler.forward")
    def _(original, self, metadata, draft_probs, logits, sampling):
        change(logits, metadata)
        return original(self, metadata, draft_probs, logits, sampling)


def _configure_verifier(**attributes):
    @patch(f"{VERIFIER}:RejectionSampler.__init__")
    def _(original, self, *args):
        original(self, *args)
        vars(self).update(attributes)


def logits_one_percent_off():
    def scale(logits, metadata):
        logits[metadata.target_logits_indices] *= 1.01

    _change_logits(scale)


def bonus_from_the_row_before():
    def shift(logits, metadata):
        rows = metadata.bonus_logits_indices[[count > 0 for count in metadata.num_draft_tokens]]
        logits[rows] = logits[rows - 1]

    _change_logits(shift)


def near_miss_accepted():
    @patch(f"{VERIFIER}:rejection_sample")
    def _(
        original, drafts, counts, longest, cumulative, draft_probs, logits, bonus, sampling, **kw
    ):
        if sampling.all_greedy:
            logits = logits.clone()
            logits[range(len(drafts)), drafts.long()] += 0.1
        return original(
            drafts, counts, longest, cumulative, draft_probs, logits, bonus, sampling, **kw
        )


def logprobs_assume_equal_drafts():
    import torch

    @patch(f"{VERIFIER}:RejectionSampler._get_logprobs_tensors")
    def _(original, self, top, metadata, *rest):
        metadata = copy.copy(metadata)
        rows = torch.arange(1, len(metadata.num_draft_tokens) + 1)
        metadata.cu_num_sampled_tokens = rows * (metadata.max_spec_len + 1)
        return original(self, top, metadata, *rest)


def logprobs_shift_in_chunked_prefill():
    @patch(f"{VERIFIER}:RejectionSampler.parse_output")
    def _(original, tokens, vocabulary, discarded=(), logprobs_tensors=None):
        outputs, logprobs = original(tokens, vocabulary, discarded, logprobs_tensors)
        if logprobs is not None and len(discarded):
            starts = logprobs.cu_num_generated_tokens
            starts[:] = [max(start - len(discarded), 0) for start in starts]
        return outputs, logprobs


def ranks_one_too_high():
    @patch(f"{VERIFIER}:RejectionSampler._get_logprobs_tensors")
    def _(original, *args):
        tensors = original(*args)
        return tensors._replace(selected_token_ranks=tensors.selected_token_ranks + 1)


def raw_logprobs_penalised():
    """The processors work in place, on the logits that raw logprobs are then taken from."""

    @patch(f"{VERIFIER}:RejectionSampler._get_logprobs_tensors")
    def _(original, self, top, metadata, logits, raw, *rest):
        return original(self, top, metadata, logits, self.processed, *rest)

    @patch(f"{VERIFIER}:RejectionSampler.apply_logits_processors")
    def _(original, self, *args):
        self.processed = original(self, *args)
        return self.processed


def processed_logprobs_raw():
    _configure_verifier(is_processed_logprobs_mode=False)


def logits_mode_gives_logprobs():
    _configure_verifier(is_logits_logprobs_mode=False)


def full_batch_overflows():
    """A buffer has a row for each sequence, where it needs one for each draft."""

    @patch("vllm.v1.worker.gpu_model_runner:GPUModelRunner._sample")
    def _(original, self, logits, metadata):
        if metadata is not None:
            drafts = metadata.draft_token_ids
            drafts.new_empty(self.max_num_reqs)[: len(drafts)] = drafts
        return original(self, logits, metadata)


def hang_on_allowed_tokens():
    @patch(f"{VERIFIER}:RejectionSampler.apply_logits_processors")
    def _(original, self, logits, sampling, metadata):
        if sampling.allowed_token_ids_mask is not None:
            threading.Event().wait()
        return original(self, logits, sampling, metadata)


def drafter_dies_after_a_long_prompt():
    longest = [0]

    @patch(PROPOSE)
    def _(original, self, *args, **kwargs):
        drafts = original(self, *args, **kwargs)
        longest[0] = max(longest[0], *self.input_batch.num_tokens_no_spec[: len(drafts)])
        return [[] for _ in drafts] if longest[0] > 200 else drafts
