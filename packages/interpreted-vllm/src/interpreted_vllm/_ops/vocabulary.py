"""Operations over token ids and logits."""

import torch
from torch import Tensor

from .checks import FLOATS, INDICES, require_contiguous, require_dtype, require_shape
from .registry import Out, reference, require


@reference("_C")
def vocab_parallel_embedding(
    out: Out,
    input_ids: Tensor,
    weight: Tensor,
    org_vocab_start_index: int,
    org_vocab_end_index: int,
    num_org_vocab_padding: int,
    added_vocab_start_index: int,
    added_vocab_end_index: int,
) -> None:
    require(weight.dim() == 2, "weight must have two dimensions")
    require_shape((input_ids.numel(), weight.shape[1]), out=out)
    require_dtype(weight.dtype, out=out)
    require_dtype(INDICES, input_ids=input_ids)
    require_contiguous(input_ids=input_ids, weight=weight, out=out)
    ids = input_ids.view(-1)
    is_original = (ids >= org_vocab_start_index) & (ids < org_vocab_end_index)
    is_added = (ids >= added_vocab_start_index) & (ids < added_vocab_end_index)
    first_added = org_vocab_end_index - org_vocab_start_index + num_org_vocab_padding
    added = (ids + (first_added - added_vocab_start_index)) * is_added
    torch.index_select(weight, 0, (ids - org_vocab_start_index).where(is_original, added), out=out)
    out.view(torch.uint8)[~(is_original | is_added)] = 0


@reference("_C")
def apply_repetition_penalties_(
    logits: Out, prompt_mask: Tensor, output_mask: Tensor, repetition_penalties: Tensor
) -> None:
    require_contiguous(logits=logits, penalties=repetition_penalties)
    require_contiguous(prompt_mask=prompt_mask, output_mask=output_mask)
    require_dtype(FLOATS, logits=logits)
    require_dtype(logits.dtype, repetition_penalties=repetition_penalties)
    require_dtype(torch.bool, prompt_mask=prompt_mask, output_mask=output_mask)
    count = len(logits)
    penalties = repetition_penalties.view(-1, 1)[:count]
    penalized = torch.where(logits > 0, logits / penalties, logits * penalties)
    logits.copy_(penalized.where(prompt_mask[:count] | output_mask[:count], logits))
