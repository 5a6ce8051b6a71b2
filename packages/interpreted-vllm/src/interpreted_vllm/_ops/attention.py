"""The attention that all of the compiled kernels compute, and the merging of its parts."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from .._device.products import may_split, multiply
from .checks import FLOATS, require_dense, require_dtype
from .eight_bits import FP8_TYPES, reciprocal, saturated
from .registry import Out, reference, require

# From requests [n, 1] and positions [n, keys] to keys and values [n, keys, heads, size].
Fetch = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
_MOST_ELEMENTS = 2**24  # of the scores, or the keys, that are held at once


class Request(NamedTuple):
    number: int
    first_row: int
    queries: int
    keys: int
    # Of its first query among the keys.
    position: int


def blocks_at(table: Tensor, requests: Tensor, positions: Tensor, block_size: int) -> Tensor:
    blocks = table[requests, positions // block_size]
    require(blocks.min() >= 0, "the block table has a negative entry within a sequence")
    return blocks


@dataclass
class Attention:
    fetch: Fetch
    scale: float
    # The weights are rounded to this before they meet the values.
    weight_dtype: torch.dtype
    # How far a query sees to each side. A negative number is no limit.
    left: int = -1
    right: int = -1
    softcap: float = 0.0
    slopes: Tensor | None = None  # ALiBi's, as [requests, heads]
    sinks: Tensor | None = None
    # Of the keys, by the batch's shape. With 1, a request's result is the same in every batch.
    splits: int = 0

    def run(self, query: Tensor, requests: Iterable[Request], out: Tensor) -> Tensor:
        """Writes the requests' rows of `out`, and returns the log-sum-exp as [heads, rows]."""
        rows, heads, size = query.shape
        lse = torch.full((heads, rows), -math.inf, dtype=torch.float32)
        by_queries = defaultdict(list)
        for request in requests:
            end = request.first_row + request.queries
            require(0 <= request.first_row <= end <= rows, "a sequence lies outside the query")
            if request.keys <= 0:
                out[request.first_row : end] = 0
                continue
            step = max(_MOST_ELEMENTS // (heads * request.keys), 1)
            for done in range(0, request.queries, step):
                number, row, queries, keys, position = request
                piece = (number, row + done, keys - 1, position + done)
                by_queries[min(step, queries - done)].append(piece)
        for queries, pieces in by_queries.items():
            longest = max(piece[2] for piece in pieces) + 1
            step = max(_MOST_ELEMENTS // (heads * longest * max(queries, size)), 1)
            for done in range(0, len(pieces), step):
                self._batch(query, pieces[done : done + step], queries, out, lse)
        return lse

    def _batch(
        self,
        query: Tensor,
        pieces: list[tuple[int, int, int, int]],
        queries: int,
        out: Tensor,
        lse: Tensor,
    ) -> None:
        """Requests with equally many queries."""
        firsts = [min(max(p - self.left, 0), n) if self.left >= 0 else 0 for *_, n, p in pieces]
        width = max(piece[2] - first for piece, first in zip(pieces, firsts, strict=True)) + 1
        table = torch.tensor([(*piece, n) for piece, n in zip(pieces, firsts, strict=True)])
        requests, first_rows, lasts, positions, first_keys = table.split(1, dim=1)
        steps, key_positions = torch.arange(queries), first_keys + torch.arange(width)
        rows = (first_rows + steps).view(-1)
        # The padding repeats the last key, since what lies behind it may be NaN.
        keys, values = self.fetch(requests, key_positions.minimum(lasts))
        count, heads, kv_heads = len(pieces), query.shape[1], keys.shape[2]
        is_split = self.splits != 1 and may_split()
        wide = torch.float32 if is_split else torch.float64
        grouped = query[rows].to(wide).view(count, queries, kv_heads, heads // kv_heads, -1)
        scores = grouped.permute(0, 2, 3, 1, 4).flatten(2, 3) @ keys.to(wide).permute(0, 2, 3, 1)
        scores = scores.view(count, heads, queries, width).mul_(self.scale)
        if self.softcap > 0:
            scores.div_(self.softcap).tanh_().mul_(self.softcap)
        ahead = key_positions[:, None, None] - (positions + steps)[:, None, :, None]
        if self.slopes is not None:
            scores -= self.slopes[requests[:, 0], :, None, None] * ahead.abs()
        hidden = (key_positions > lasts)[:, None, None]
        if self.left >= 0:
            hidden = hidden | (ahead < -self.left)
        if self.right >= 0:
            hidden = hidden | (ahead > self.right)
        top = scores.masked_fill_(hidden, -math.inf).amax(-1, keepdim=True).clamp_(min=-1e38)
        sinks = None if self.sinks is None else self.sinks.to(wide).view(-1, 1, 1)
        if sinks is not None:
            top = top.maximum(sinks)
        weights = scores.sub_(top).exp_()
        total = weights.sum(-1, keepdim=True)
        if sinks is not None:
            total += (sinks - top).exp()
        if self.weight_dtype.itemsize == 1:  # scaled up, to use the type's range
            weights = (weights * 256).to(self.weight_dtype).to(wide) / 256
        else:
            weights = weights.to(self.weight_dtype).to(wide)
        weights, values = weights.view(count, kv_heads, -1, width), values.to(wide).transpose(1, 2)
        mixed = multiply(weights, values, len(query)) if is_split else weights @ values
        # The total is 0 for a query that sees no key, and otherwise at least 1.
        mixed = mixed.view(count, heads, queries, -1) / total.clamp(min=1)
        out[rows] = mixed.transpose(1, 2).flatten(0, 1).to(out.dtype)
        lse[:, rows] = (top + total.log()).transpose(0, 1).flatten(1).float()


@reference("_C")
def merge_attn_states(
    output: Out,
    output_lse: Out | None,
    prefix_output: Tensor,
    prefix_lse: Tensor,
    suffix_output: Tensor,
    suffix_lse: Tensor,
    prefill_tokens_with_context: int | None = None,
    output_scale: Tensor | None = None,
) -> None:
    tokens, heads, size = output.shape
    merged = tokens if prefill_tokens_with_context is None else prefill_tokens_with_context
    require(0 <= merged <= tokens, "prefill_tokens_with_context exceeds the tokens")
    require_dtype(FLOATS, prefix_output=prefix_output)
    require_dtype(prefix_output.dtype, suffix_output=suffix_output)
    require_dtype(prefix_output.dtype if output_scale is None else FP8_TYPES, output=output)
    require_dtype(torch.float32, prefix_lse=prefix_lse, suffix_lse=suffix_lse, lse=output_lse)
    require_dense(1, output=output, prefix_output=prefix_output, suffix_output=suffix_output)
    require(size * prefix_output.itemsize % 16 == 0, "a head must be a multiple of 16 bytes")
    for part, like in (output, output), (prefix_output,) * 2, (suffix_output, prefix_output):
        require(
            (len(part) <= 1 or part.stride(0) == heads * like.stride(1))
            and (heads == 1 or part.stride(1) == like.stride(1)),
            "the heads must be evenly spaced, and alike in prefix_output and suffix_output",
        )
    values, lse = (part.to(torch.float32, copy=True) for part in (suffix_output, suffix_lse))
    both = torch.stack([prefix_lse[:, :merged], suffix_lse[:, :merged]])
    both.masked_fill_(both.isinf(), -math.inf)
    lse[:, :merged] = total = both.logsumexp(0)
    shares, prefix = both.softmax(0).transpose(1, 2).unsqueeze(-1), prefix_output[:merged, :, :size]
    mixed = prefix * shares[0] + values[:merged, :, :size] * shares[1]
    values = values[:tokens, :, :size]
    values[:merged] = prefix.where(total.T.isinf().unsqueeze(-1), mixed)
    output.copy_(
        values
        if output_scale is None
        else saturated(values * reciprocal(output_scale), output.dtype)
    )
    if output_lse is not None:
        output_lse[:, :tokens] = lse[:, :tokens]
