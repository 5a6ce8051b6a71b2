"""Sorting tokens by their experts, and summing them again. A pair is a token with one expert."""

import math

import torch
from torch import Tensor

from .._device.state import GPU
from .checks import FLOATS, INDICES, front, require_contiguous, require_dtype, require_shape
from .registry import Out, reference, require


def _local_experts(topk_ids: Tensor, count: int, expert_map: Tensor | None) -> Tensor:
    """Of each pair, or -1."""
    require_contiguous(topk_ids=topk_ids)
    require(not topk_ids.is_floating_point(), "topk_ids must be integers")
    require_dtype(torch.int32, expert_map=expert_map)
    ids = topk_ids.view(-1).long()
    is_valid = (ids >= 0) & (ids < count)
    return (ids if expert_map is None else expert_map[ids * is_valid].long()).where(is_valid, -1)


def _check_count(experts: int) -> None:
    require(experts <= 1024 - GPU.warp_size, "the experts, padded to a warp, must be below 1024")


def _align(experts: Tensor, block_size: int, pairs: Tensor, blocks: Tensor, total: Tensor) -> None:
    """Each expert's pairs, padded to whole blocks with the number of all pairs."""
    require_dtype(torch.int32, sorted_token_ids=pairs, experts_ids=blocks, total=total)
    require_contiguous(sorted_token_ids=pairs, experts_ids=blocks)
    ordered, order = experts.sort(stable=True)
    sizes = torch.bincount(experts + 1, minlength=1)
    skipped, sizes = int(sizes[0]), sizes[1:]
    padding = -sizes % block_size
    owners = torch.repeat_interleave((sizes + padding) // block_size)
    require(
        len(owners) <= len(blocks) and len(owners) * block_size <= len(pairs),
        "sorted_token_ids or experts_ids is too short",
    )
    places = torch.arange(len(experts) - skipped) + (padding.cumsum(0) - padding)[ordered[skipped:]]
    pairs.fill_(len(experts))[places] = order[skipped:].int()
    blocks[: math.ceil(len(pairs) / block_size)] = -1
    blocks[: len(owners)] = owners
    total.view(-1)[0] = len(owners) * block_size


@reference("_moe_C")
def moe_align_block_size(
    topk_ids: Tensor,
    num_experts: int,
    block_size: int,
    sorted_token_ids: Out,
    experts_ids: Out,
    num_tokens_post_pad: Out,
    maybe_expert_map: Tensor | None,
    scatter_idx: Out | None = None,
) -> None:
    _check_count(num_experts)
    experts = _local_experts(topk_ids, num_experts, maybe_expert_map)
    _align(experts, block_size, sorted_token_ids, experts_ids, num_tokens_post_pad)
    if scatter_idx is not None:
        require_dtype(torch.int32, scatter_idx=scatter_idx)
        require(scatter_idx.numel() == len(experts), "scatter_idx must be as large as topk_ids")
        front(scatter_idx, len(experts)).copy_(torch.arange(len(experts)).where(experts >= 0, -1))


@reference("_moe_C")
def moe_lora_align_block_size(
    topk_ids: Tensor,
    token_lora_mapping: Tensor,
    num_experts: int,
    block_size: int,
    max_loras: int,
    max_num_tokens_padded: int,
    max_num_m_blocks: int,
    sorted_token_ids: Out,
    experts_ids: Out,
    num_tokens_post_pad: Out,
    adapter_enabled: Out,
    lora_ids: Out,
    maybe_expert_map: Tensor | None,
) -> None:
    require(block_size > 0, "block_size must be positive")
    require_dtype(torch.int32, mapping=token_lora_mapping, enabled=adapter_enabled, ids=lora_ids)
    _check_count(num_experts)
    experts = _local_experts(topk_ids, num_experts, maybe_expert_map)
    loras = token_lora_mapping[: len(topk_ids)].repeat_interleave(topk_ids.shape[1])
    pairs = front(sorted_token_ids, max_loras, max_num_tokens_padded)
    blocks = front(experts_ids, max_loras, max_num_m_blocks)
    for lora in lora_ids[: max_loras + 1].tolist():
        if 0 <= lora < max_loras and adapter_enabled[lora]:
            outputs = pairs[lora], blocks[lora].fill_(-1), num_tokens_post_pad[lora]
            _align(experts.where(loras == lora, -1), block_size, *outputs)


@reference("_moe_C")
def batched_moe_align_block_size(
    max_tokens_per_batch: int,
    block_size: int,
    expert_num_tokens: Tensor,
    sorted_token_ids: Out,
    experts_ids: Out,
    num_tokens_post_pad: Out,
) -> None:
    count = len(expert_num_tokens)
    blocks = count * math.ceil(max_tokens_per_batch / block_size)
    require_dtype(torch.int32, expert_num_tokens=expert_num_tokens)
    require_shape((blocks * block_size,), sorted_token_ids=sorted_token_ids)
    require_shape((blocks,), experts_ids=experts_ids)
    require_shape((1,), num_tokens_post_pad=num_tokens_post_pad)
    require(count <= 1024, "there must be at most 1024 experts")
    is_valid = torch.arange(max_tokens_per_batch) < expert_num_tokens[:, None]
    experts = torch.arange(count)[:, None].where(is_valid, -1).view(-1)
    _align(experts, block_size, sorted_token_ids, experts_ids, num_tokens_post_pad)


@reference("_moe_C")
def moe_sum(
    input: Tensor, output: Out, topk_ids: Tensor | None = None, expert_map: Tensor | None = None
) -> None:
    require_dtype(FLOATS, input=input)
    require_dtype(input.dtype, output=output)
    tokens = output.numel() // input.shape[-1]
    parts = input[:tokens].float()
    if topk_ids is not None:
        require_dtype(INDICES, topk_ids=topk_ids)
        require_dtype(torch.int32, expert_map=expert_map)
        require_shape((tokens, input.shape[1]), topk_ids=topk_ids)
        is_here = topk_ids >= 0
        if expert_map is not None:
            is_here &= expert_map[topk_ids * is_here] >= 0
        parts = parts.where(is_here.unsqueeze(-1), 0)
    front(output, tokens, input.shape[-1]).copy_(parts.sum(1))


def _sort(
    topk_ids: Tensor,
    sources: Tensor,
    expert_map: Tensor | None,
    count: int,
    local_count: int,
    offsets: Tensor,
    inverse: Tensor,
) -> Tensor:
    """The pairs by expert, with those of other ranks last."""
    require_dtype(torch.int32, topk_ids=topk_ids, token_expert_indices=sources, inverse=inverse)
    require_dtype(torch.int64, expert_first_token_offset=offsets)
    require_shape((local_count + 1,), expert_first_token_offset=offsets)
    require_shape(sources.shape, inv_permuted_idx=inverse)
    ids = topk_ids.flatten()
    experts = _local_experts(ids, count, expert_map)
    ordered, order = experts.where(experts >= 0, count + ids * ((ids >= 0) & (ids < count))).sort(
        stable=True
    )
    offsets.copy_(torch.searchsorted(ordered, torch.arange(local_count + 1)))
    pairs = sources.view(-1)[order]
    inverse.view(-1)[pairs] = torch.arange(len(pairs), dtype=torch.int32)
    return pairs


def _check_scratch(pairs: int, workspace: Tensor, *others: Tensor) -> None:
    require_dtype(torch.int8, sort_workspace=workspace)
    for scratch in others:
        require_dtype(torch.int32, scratch=scratch)
    for scratch in workspace, *others:
        require_contiguous(scratch=scratch)
        require(scratch.numel() >= pairs, "a scratch tensor is too small")


def _check_rows(rows: Tensor) -> None:
    require_contiguous(rows=rows)
    require(rows.shape[1] * rows.itemsize % 16 == 0, "a row must be a multiple of 16 bytes")


@reference("_moe_C")
def moe_permute_sort_workspace_size(num_expanded_rows: int, n_expert: int) -> int:
    """CUB's need is its own secret. Like it, this grows with the rows."""
    return max(num_expanded_rows, 1)


@reference("_moe_C")
def moe_permute(
    input: Tensor,
    topk_ids: Tensor,
    token_expert_indices: Tensor,
    expert_map: Tensor | None,
    n_expert: int,
    n_local_expert: int,
    topk: int,
    permuted_input: Out,
    expert_first_token_offset: Out,
    inv_permuted_idx: Out,
    permuted_idx: Out,
) -> None:
    _check_rows(input)
    routing = topk_ids, token_expert_indices, expert_map, n_expert, n_local_expert
    pairs = _sort(*routing, expert_first_token_offset, inv_permuted_idx)
    if expert_map is not None:
        pairs = pairs[: int(expert_first_token_offset[-1])]
    front(permuted_idx, len(pairs)).copy_(pairs)
    front(permuted_input, len(pairs), input.shape[1]).copy_(input[pairs // topk])


@reference("_moe_C")
def moe_permute_with_scratch(
    input: Tensor,
    topk_ids: Tensor,
    token_expert_indices: Tensor,
    expert_map: Tensor | None,
    n_expert: int,
    n_local_expert: int,
    topk: int,
    permuted_input: Out,
    expert_first_token_offset: Out,
    inv_permuted_idx: Out,
    permuted_idx: Out,
    sort_workspace: Out,
    permuted_experts_id: Out,
    sorted_row_idx: Out,
    topk_ids_for_sort: Out,
) -> None:
    scratch = sort_workspace, permuted_experts_id, sorted_row_idx, topk_ids_for_sort
    _check_scratch(topk_ids.numel(), *scratch)
    routing = topk_ids, token_expert_indices, expert_map, n_expert, n_local_expert
    outputs = permuted_input, expert_first_token_offset, inv_permuted_idx, permuted_idx
    moe_permute(input, *routing, topk, *outputs)


@reference("_moe_C")
def moe_prepare_scatter(
    topk_ids: Tensor,
    token_expert_indices: Tensor,
    expert_map: Tensor | None,
    n_expert: int,
    n_local_expert: int,
    expert_first_token_offset: Out,
    scatter_idx: Out,
    sort_workspace: Out,
    sorted_experts: Out,
    sorted_rows: Out,
    topk_ids_for_sort: Out,
) -> None:
    _check_scratch(topk_ids.numel(), sort_workspace, sorted_experts, sorted_rows, topk_ids_for_sort)
    routing = topk_ids, token_expert_indices, expert_map, n_expert, n_local_expert
    _sort(*routing, expert_first_token_offset, scatter_idx)


@reference("_moe_C")
def moe_unpermute(
    permuted_hidden_states: Tensor,
    topk_weights: Tensor,
    inv_permuted_idx: Tensor,
    expert_first_token_offset: Tensor | None,
    topk: int,
    hidden_states: Out,
) -> None:
    _check_rows(permuted_hidden_states)
    require_dtype(hidden_states.dtype, permuted_hidden_states=permuted_hidden_states)
    require_dtype(torch.float32, topk_weights=topk_weights)
    require_dtype(torch.int32, inv_permuted_idx=inv_permuted_idx)
    tokens, hidden = hidden_states.shape
    rows, weights = front(inv_permuted_idx, tokens, topk), front(topk_weights, tokens, topk)
    valid = math.inf if expert_first_token_offset is None else expert_first_token_offset[-1]
    is_here = rows < valid
    parts = torch.zeros(tokens, topk, hidden, dtype=torch.float32)
    parts[is_here] = permuted_hidden_states[rows[is_here]].float() * weights[is_here][:, None]
    front(hidden_states, tokens, hidden).copy_(parts.sum(1))
