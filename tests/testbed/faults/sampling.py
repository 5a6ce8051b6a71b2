"""Faults that leave greedy output alone and bend the sampled distribution."""

import inspect

import torch

from .planting import edit_kernel, patch
from .verifier import KERNELS, SAMPLE, VERIFIER, while_verifying


def _scale_acceptance(factor):
    edit_kernel(f"{KERNELS}:_rejection_kernel", "> tl.log(u) +", f"> tl.log(u / {factor}) +")


def _take_the_likeliest(condition):
    marker = "    # Resample the rejected/bonus token."
    sharpen = f"    residual_logits *= tl.where({condition}, 1e4, 1.0)"
    edit_kernel(f"{KERNELS}:_resample_kernel", marker, sharpen)


def _draw_by(position):
    edit_kernel(f"{KERNELS}:_rejection_kernel", "(step_seed, pos,", f"(step_seed, {position},")


def lenient_acceptance():
    _scale_acceptance(1.15)


def strict_acceptance():
    _scale_acceptance(0.85)


def resample_from_target():
    edit_kernel(f"{KERNELS}:_resample_kernel", "block != rejected_draft_token", "block >= 0")


def recover_the_likeliest():
    _take_the_likeliest("not is_bonus")


def greedy_bonus():
    _take_the_likeliest("is_bonus & (resample_idx > 0)")


def one_draw_a_block():
    _draw_by("pos - i")


def seeded_draws_repeat():
    """Here every request has a seed: one without gets a random one."""
    _draw_by("i")


def temperature_ignored():
    @while_verifying(f"{SAMPLE}.states:apply_temperature")
    def _(original, logits, slots, temperatures):
        pass


def neighbours_temperature():
    @while_verifying(f"{SAMPLE}.states:apply_temperature")
    def _(original, logits, slots, temperatures):
        requests, rows = slots.unique_consecutive(return_counts=True)
        original(logits, requests.roll(1).repeat_interleave(rows), temperatures)


def top_k_ignored():
    @while_verifying(f"{SAMPLE}.states:apply_top_k_top_p")
    def _(original, logits, k, p):
        return original(logits, None, p)


def top_p_ignored():
    @while_verifying(f"{SAMPLE}.states:apply_top_k_top_p")
    def _(original, logits, k, p):
        return original(logits, k, None)


def recovery_shares_the_drafts_noise():
    """vllm#54282, which this release has mended."""
    edit_kernel(
        f"{SAMPLE}.gumbel:gumbel_noised_argmax",
        "pos + _DRAFT_NOISE_SALT",
        "pos",
        launched_by=f"{KERNELS}:_resample_kernel",
    )


def rare_garbage():
    """One verified row in 300 has no logits at all."""

    @patch(f"{VERIFIER}:rejection_sample")
    def _(original, logits, cache, drafts, starts, pos, reqs, slots, offsets, heat, *rest, **kw):
        lost = (torch.rand(len(logits), device=logits.device) < 1 / 300) & (heat[slots] > 0)
        logits = logits.masked_fill(lost[:, None] & logits.isfinite(), 0)
        return original(logits, cache, drafts, starts, pos, reqs, slots, offsets, heat, *rest, **kw)


def verifier_ignores_the_seed():
    @patch(f"{VERIFIER}:rejection_sample")
    def _(original, *args, **kwargs):
        call = inspect.signature(original).bind(*args, **kwargs)
        call.arguments["seed"] = torch.randint_like(call.arguments["seed"], 2**31)
        return original(*call.args, **call.kwargs)


def constraint_sharpens_the_draws():
    """Of the rows in which a few tokens are forbidden, and most are left."""

    @patch(f"{VERIFIER}:rejection_sample")
    def _(original, logits, *args, **kwargs):
        allowed = logits.isfinite().float().mean(dim=1, keepdim=True)
        return original(logits * (1 + 0.6 * ((allowed > 0.3) & (allowed < 1))), *args, **kwargs)
