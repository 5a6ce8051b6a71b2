"""Faults in recurrent layers, experts and latent attention, which verification or a cache shows."""

from .planting import edit_function, patch

_HYBRID = "vllm.v1.worker.gpu.model_states.mamba_hybrid:MambaHybridModelState"
_RUNNER = "vllm.v1.worker.gpu.model_runner:GPUModelRunner"


def state_keeps_a_rejected_draft():
    """Where two drafts were accepted, the next step starts from the state after the third."""

    @patch(f"{_HYBRID}.postprocess_state")
    def _(original, self, slots, sampled, *args):
        return original(self, slots, sampled + (sampled == 3), *args)


def state_is_not_saved_inside_a_block():
    """The prefix cache then has a later state, for a block that ended among accepted drafts."""
    edit_function(
        f"{_HYBRID}.postprocess_state",
        "and self._mamba_ctx is not None",
        "and not self.num_speculative_tokens",
    )


def short_chunk_is_taken_for_drafts():
    """A resumed prefill of a draft's length is rolled back to its first token."""
    edit_function(
        f"{_HYBRID}.prepare_attn",
        "~is_prefilling_np\n",
        "(~is_prefilling_np | (input_batch.num_computed_tokens_np > 0))\n",
    )


def _rows_of_the_last_drafts():
    """A function that gives them, for the step that is running."""
    rows = []

    @patch(f"{_RUNNER}.prepare_inputs")
    def _(original, *args, **kwargs):
        batch = original(*args, **kwargs)
        counts = batch.num_draft_tokens_per_req
        ends = batch.query_start_loc_np[1:]
        rows[:] = [] if counts is None else [end - 1 for end, n in zip(ends, counts) if n]  # noqa: B905
        return batch

    return lambda: [int(row) for row in rows]


def _reroute_the_last_drafts(choose):
    rows = _rows_of_the_last_drafts()
    router = "vllm.model_executor.layers.fused_moe.router.fused_moe_router:FusedMoERouter"

    @patch(f"{router}.select_experts")
    def _(original, self, hidden_states, router_logits, *args, **kwargs):
        weights, experts = original(self, hidden_states, router_logits, *args, **kwargs)
        if hit := [row for row in rows() if row < len(experts)]:
            experts[hit, -1] = choose(router_logits[hit], experts[hit]).to(experts.dtype)
        return weights, experts


def last_draft_gets_the_next_best_expert():
    """Each such position looks just like one that rounding has sent there."""
    _reroute_the_last_drafts(lambda scores, chosen: scores.topk(chosen.shape[1] + 1).indices[:, -1])


def one_expert_misses_the_last_draft():
    """Only where it is the second choice, which is one position in about thirty."""
    _reroute_the_last_drafts(
        lambda _, chosen: chosen[:, -1].where(chosen[:, -1] != 5, chosen[:, 0])
    )


def latent_attention_sees_later_drafts():
    edit_function(
        "vllm.v1.attention.backends.mla.triton_mla:TritonMLAImpl.forward_mqa",
        "seq_lens.unsqueeze(1) + offsets",
        "seq_lens.unsqueeze(1) + 0 * offsets",
    )
