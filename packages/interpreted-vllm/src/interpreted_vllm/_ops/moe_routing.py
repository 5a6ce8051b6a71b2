"""Which experts each token goes to."""

import math

import torch
from torch import Tensor

from .checks import (
    FLOATS,
    INDICES,
    front,
    require_among,
    require_contiguous,
    require_dense,
    require_dtype,
    require_shape,
)
from .registry import Out, reference, require


def _best(scores: Tensor, count: int) -> Tensor:
    """Of equal scores the first wins, which `topk` does not promise."""
    return scores.argsort(dim=-1, descending=True, stable=True)[..., :count]


def _check(scores: Tensor, bias: Tensor | None, is_padding: Tensor | None) -> None:
    require(scores.dim() == 2, "the scores must be [tokens, experts]")
    require_dtype(FLOATS, scores=scores, bias=bias)
    require_dtype(torch.bool, is_padding=is_padding)
    require_dense(1, scores=scores)
    require_contiguous(bias=bias, is_padding=is_padding)
    require_shape(scores.shape[:1], is_padding=is_padding)


def _route(
    outputs: tuple[Tensor, Tensor, Tensor],
    scores: Tensor,
    renormalize: bool,
    bias: Tensor | None,
    factor: float,
    is_padding: Tensor | None,
) -> None:
    topk_weights, topk_indices, token_expert_indices = outputs
    require_dtype(torch.float32, topk_weights=topk_weights, bias=bias)
    require_dtype((*INDICES, torch.uint32), topk_indices=topk_indices)
    require_dtype(torch.int32, token_expert_indices=token_expert_indices)
    require_shape(scores.shape[1:], bias=bias)
    tokens, k = len(scores), topk_weights.shape[-1]
    scores = scores.nan_to_num(0)
    experts = _best(scores if bias is None else scores + bias, k)
    weights = scores.gather(1, experts)
    total = weights.sum(1, keepdim=True)
    weights *= factor / total.where(total > 0, 1) if renormalize else factor
    if is_padding is not None:
        experts[is_padding] = -1
    sources = torch.arange(tokens * k).view(k, tokens).T
    for out, values in zip(outputs, (weights, experts, sources), strict=True):
        front(out, tokens, k).copy_(values)


@reference("_moe_C")
def topk_softmax(
    topk_weights: Out,
    topk_indices: Out,
    token_expert_indices: Out,
    gating_output: Tensor,
    renormalize: bool,
    bias: Tensor | None,
    is_padding: Tensor | None,
) -> None:
    _check(gating_output, bias, is_padding)
    outputs = topk_weights, topk_indices, token_expert_indices
    _route(outputs, gating_output.float().softmax(1), renormalize, bias, 1.0, is_padding)


@reference("_moe_C")
def topk_sigmoid(
    topk_weights: Out,
    topk_indices: Out,
    token_expert_indices: Out,
    gating_output: Tensor,
    renormalize: bool,
    bias: Tensor | None,
    routed_scaling_factor: float,
    is_padding: Tensor | None,
) -> None:
    _check(gating_output, bias, is_padding)
    outputs = topk_weights, topk_indices, token_expert_indices
    scores = gating_output.float().sigmoid()
    _route(outputs, scores, renormalize, bias, routed_scaling_factor, is_padding)


@reference("_moe_C")
def grouped_topk(
    scores: Tensor,
    n_group: int,
    topk_group: int,
    topk: int,
    renormalize: bool,
    routed_scaling_factor: float,
    bias: Tensor,
    scoring_func: int,
    is_padding: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    _check(scores, bias, is_padding)
    require_contiguous(scores=scores)
    require_among((0, 1), scoring_func=scoring_func)
    require_among(range(1, 33), n_group=n_group, topk=topk)
    require_among(range(1, n_group + 1), topk_group=topk_group)
    size, rest = divmod(scores.shape[1], n_group)
    require(not rest, "n_group must divide the experts")
    require(topk <= topk_group * size, "the chosen groups have fewer than topk experts")
    # The tuned kernels choose in float32, and the general one in the dtype of the scores.
    if n_group == 1 or (scores.shape[1] <= 256 and size <= 32 and topk <= 8 and topk_group <= 4):
        scores = scores.float()
    scored = scores.sigmoid() if scoring_func else scores
    is_finite = scores.isfinite() & bias.isfinite()
    biased = (
        (scored + bias.to(scores.dtype)).where(is_finite, -math.inf).unflatten(1, (n_group, size))
    )
    groups = _best(biased.topk(min(2, size)).values.sum(-1), topk_group)
    is_left_out = torch.ones(len(scores), n_group, dtype=torch.bool).scatter_(1, groups, False)
    candidates = biased.masked_fill(is_left_out.unsqueeze(-1), -math.inf).flatten(1)
    experts = _best(candidates, topk)
    weights = scored.where(is_finite, 0).gather(1, experts).float()
    if renormalize:
        weights /= weights.sum(1, keepdim=True) + 1e-20
    weights *= routed_scaling_factor
    if renormalize or n_group > 1:  # a row without a finite score goes evenly to the first experts
        weights[candidates.amax(1) == -math.inf] = 1 / topk
    if is_padding is not None:
        weights[is_padding], experts[is_padding] = 0, -1
    return weights, experts.int()
