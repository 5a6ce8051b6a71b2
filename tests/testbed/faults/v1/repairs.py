"""Repairs for vLLM's own bugs, which make it a correct engine."""

from ..planting import patch
from . import PROPOSE, VERIFIER


def repair_expansion():
    @patch(f"{VERIFIER}:expand_batch_to_tokens")
    def _(original, values, cumulative, total, replace_from=0, replace_to=0):
        counts = cumulative.diff(prepend=cumulative.new_zeros(1))
        return values.masked_fill(values == replace_from, replace_to).repeat_interleave(counts)


def repair_empty_top_k():
    @patch(f"{VERIFIER}:apply_top_k_top_p")
    def _(original, logits, k, p):
        return original(logits, k, p) if len(logits) else logits


def repair_min_tokens():
    import torch

    @patch(f"{VERIFIER}:RejectionSampler.forward")
    def _(original, self, metadata, draft_probs, logits, sampling):
        guard = next((p for p in sampling.logitsprocs.all if hasattr(p, "min_toks")), None)
        if guard is None:  # the profile run
            return original(self, metadata, draft_probs, logits, sampling)
        rows, tokens = whole = guard.logits_slice
        still_short = [
            row
            for row, (least, output, *_) in guard.min_toks.items()
            if len(output) + metadata.num_draft_tokens[row] < least
        ]
        masked = torch.isin(rows, rows.new_tensor(still_short))
        guard.logits_slice = rows[masked], tokens[masked]
        try:
            return original(self, metadata, draft_probs, logits, sampling)
        finally:
            guard.logits_slice = whole


def repair_moved_budgets():
    @patch("vllm.v1.sample.thinking_budget_state:ThinkingBudgetStateHolder.sync_batch")
    def _(original, self, update):
        for _, vacated, direction in update.moved if update else ():
            if direction.name != "SWAP":
                self._state.pop(vacated, None)
        return original(self, update)


def repair_uneven_drafts():
    """Recurrent layers put their state back only after a draft of the full length."""

    @patch(PROPOSE)
    def _(original, self, scheduled, sampled, *args, **kwargs):
        drafts = zip(original(self, scheduled, sampled, *args, **kwargs), sampled, strict=True)
        count = self.num_spec_tokens
        return [(list(draft) + last[-1:] * count)[:count] for draft, last in drafts]
