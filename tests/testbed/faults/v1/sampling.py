"""Faults that leave greedy output alone and bend the sampled distribution."""

import dataclasses

from ..planting import patch
from . import VERIFIER


def _scale_acceptance(factor):
    @patch(f"{VERIFIER}:generate_uniform_probs")
    def _(original, *args):
        return original(*args) / factor


def _verify_with(change):
    @patch(f"{VERIFIER}:apply_sampling_constraints")
    def _(original, logits, cumulative, sampling):
        if not sampling.all_greedy:
            sampling = dataclasses.replace(sampling, **change(sampling))
        return original(logits, cumulative, sampling)


def _recover_with(choose):
    @patch(f"{VERIFIER}:sample_recovered_tokens")
    def _(original, longest, counts, cumulative, drafts, draft_probs, probs, *rest):
        return choose(probs, drafts.long()[:, None]).to(drafts.dtype)


def lenient_acceptance():
    _scale_acceptance(1.15)


def strict_acceptance():
    _scale_acceptance(0.85)


def resample_from_target():
    _recover_with(lambda probs, drafts: probs.multinomial(1)[:, 0])


def recover_the_likeliest():
    _recover_with(lambda probs, drafts: probs.scatter(1, drafts, 0).argmax(dim=1))


def temperature_ignored():
    _verify_with(lambda sampling: {"temperature": sampling.temperature.sign()})


def neighbours_temperature():
    _verify_with(lambda sampling: {"temperature": sampling.temperature.roll(1)})


def top_k_ignored():
    _verify_with(lambda sampling: {"top_k": None})


def top_p_ignored():
    _verify_with(lambda sampling: {"top_p": None})


def one_draw_a_block():
    @patch(f"{VERIFIER}:generate_uniform_probs")
    def _(original, total, counts, *rest):
        draws = original(total, counts, *rest)
        for block in draws.split(counts):
            block[1:] = block[:1]
        return draws


def seeded_draws_repeat():
    import torch

    @patch(f"{VERIFIER}:generate_uniform_probs")
    def _(original, total, counts, generators, device):
        rewound = {
            row: torch.Generator(device).manual_seed(generator.initial_seed())
            for row, generator in generators.items()
        }
        return original(total, counts, rewound, device)


def greedy_bonus():
    @patch("vllm.v1.sample.sampler:Sampler.forward")
    def _(original, self, logits, sampling_metadata, predict_bonus_token=False, **kwargs):
        best = logits.argmax(dim=1, keepdim=True)
        output = original(self, logits, sampling_metadata, predict_bonus_token, **kwargs)
        if predict_bonus_token and not sampling_metadata.all_greedy:
            drafted = [bool(drafts) for drafts in sampling_metadata.spec_token_ids[: len(best)]]
            output.sampled_token_ids[drafted] = best[drafted].int()
        return output
