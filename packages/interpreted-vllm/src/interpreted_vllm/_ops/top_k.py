"""The best columns of each row, for sparse attention."""

import math

import torch
from torch import Tensor

from .checks import front, require_among, require_dtype
from .registry import Out, reference, require


def _select(
    logits: Tensor, strides: tuple[int, int], starts: Tensor, ends: Tensor, out: Tensor
) -> None:
    """Columns count from the row's start. A short row is listed in order, and padded with -1."""
    require_dtype(torch.float32, logits=logits)
    require_dtype(torch.int32, starts=starts, ends=ends, indices=out)
    (rows, k), lengths = out.shape, (ends - starts)[:, None]
    width = max(ends.tolist(), default=0)
    require(width <= logits.shape[1], "a row ends beyond the logits")
    steps = torch.arange(max(width, k))
    out.copy_(steps[:k].where(steps[:k] < lengths, -1))
    if (is_long := lengths[:, 0] > k).any():
        columns = (starts[:, None] + steps).clamp(max=width - 1)
        values = logits.as_strided((rows, width), strides).gather(1, columns)
        # Within the row even -inf must beat what lies outside.
        values = values.clamp(min=torch.finfo(torch.float32).min).where(steps < lengths, -math.inf)
        out[is_long] = values[is_long].topk(k).indices.int()


@reference("_C")
def top_k_per_row_prefill(
    logits: Tensor,
    rowStarts: Tensor,
    rowEnds: Tensor,
    indices: Out,
    numRows: int,
    stride0: int,
    stride1: int,
    topK: int,
) -> None:
    out = front(indices, numRows, topK)
    _select(logits, (stride0, stride1), rowStarts[:numRows], rowEnds[:numRows], out)


@reference("_C")
def top_k_per_row_decode(
    logits: Tensor,
    next_n: int,
    seq_lens: Tensor,
    indices: Out,
    numRows: int,
    stride0: int,
    stride1: int,
    topK: int,
) -> None:
    require_among(range(1, 8193), topK=topK)
    ends = seq_lens.flatten()
    if len(ends) != numRows:  # one length for each request, which is that of its last row
        ends = (ends[:, None] + torch.arange(1 - next_n, 1, dtype=ends.dtype)).view(-1)[:numRows]
    out = front(indices, numRows, topK)
    _select(logits, (stride0, stride1), torch.zeros_like(ends), ends.clamp(min=0), out)
