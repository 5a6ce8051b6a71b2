"""Repairs for vLLM's own bugs, which make it a correct engine."""

from .common import SCHEDULER
from .planting import edit_function, edit_kernel, patch
from .verifier import KERNELS, SAMPLE


def repair_padded_prompt_logprobs():
    @patch(f"{SAMPLE}.prompt_logprob:PromptLogprobsWorker.compute_prompt_logprobs")
    def _(original, self, logits_fn, hidden, batch, tokens, computed, prompt_lengths):
        scored = original(self, logits_fn, hidden, batch, tokens, computed, prompt_lengths)
        lengths = dict(zip(batch.req_ids, prompt_lengths[batch.idx_mapping_np], strict=True))
        return {request: rows for request, rows in scored.items() if lengths[request] > 1}


def repair_dead_ends():
    """A row without any token gives NaN, which both kernels turn into certain acceptance."""
    ratio = "tl.minimum(log_p + (target_logprob - draft_logprob), 0.0)"
    edit_kernel(
        f"{KERNELS}:_compute_cumulative_log_p_kernel",
        ratio,
        f'tl.where(log_p > float("-inf"), {ratio}, log_p)',
    )
    edit_kernel(
        f"{KERNELS}:_rejection_kernel",
        "residual_mass / denom, 1.0)",
        "residual_mass / denom, prefix_joint_ratio)",
    )


def repair_padded_recurrent_state():
    """A prompt of one token has no state to roll back to, so it must not be padded."""
    edit_function(
        f"{SCHEDULER}:Scheduler.schedule",
        "and num_new_tokens == 1\n",
        "and num_new_tokens == 1 and num_computed_tokens > 0\n",
    )
