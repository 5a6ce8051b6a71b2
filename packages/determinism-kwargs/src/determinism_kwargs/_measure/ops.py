"""Which of torch's operations give a row another result in a batch, or from run to run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

Tensor = Any
Random = Callable[..., Tensor]
# Given the inputs' rows, an operation computes a result for each.
Operation = Callable[[Tensor], Tensor]

DTYPES = ("float32", "bfloat16", "float16")
HEAD_SIZE = 64
_REPEATS = 3
_SAMPLED_ROWS = 8


@dataclass(frozen=True)
class Finding:
    op: str
    dtype: str
    width: int
    batch: int
    batch_gap: float | None = None
    repeat_gap: float | None = None
    largest_output: float | None = None
    error: str | None = None


def _linear(torch: Any, random: Random, width: int) -> Operation:
    weight = random(width, width) * width**-0.5
    return lambda rows: torch.nn.functional.linear(rows, weight)


def _attention(torch: Any, random: Random, width: int) -> Operation:
    # Each row is one token's query over `width` cached tokens. Rows share a call as the tokens of
    # a prefill chunk or a verification step do, and come alone as in plain decoding.
    keys, values = random(1, 1, width, HEAD_SIZE), random(1, 1, width, HEAD_SIZE)
    attend = torch.nn.functional.scaled_dot_product_attention
    return lambda rows: attend(rows[None, None, :, :HEAD_SIZE].contiguous(), keys, values)[0, 0]


def _rms_norm(torch: Any, random: Random, width: int) -> Operation:
    weight = random(width)
    return lambda rows: torch.nn.functional.rms_norm(rows, (width,), weight, 1e-6)


def _layer_norm(torch: Any, random: Random, width: int) -> Operation:
    weight = random(width)
    return lambda rows: torch.nn.functional.layer_norm(rows, (width,), weight)


def _along_rows(name: str) -> Callable[[Any, Random, int], Operation]:
    return lambda torch, random, width: lambda rows: getattr(torch, name)(rows, dim=-1)


OPS: dict[str, Callable[[Any, Random, int], Operation]] = {
    "linear": _linear,
    "attention": _attention,
    "rms_norm": _rms_norm,
    "layer_norm": _layer_norm,
    **{name: _along_rows(name) for name in ("softmax", "log_softmax", "sum", "mean")},
}


def measure_ops(
    device: Any,
    ops: Sequence[str],
    dtypes: Sequence[str],
    widths: Sequence[int],
    batches: Sequence[int],
) -> Iterator[Finding]:
    import torch

    for op, dtype, width, batch in product(ops, dtypes, widths, batches):
        random = _seeded(torch, device, getattr(torch, dtype))
        try:
            with torch.inference_mode():
                gaps = _gaps(OPS[op](torch, random, width), random(batch, width))
        except RuntimeError as error:  # No kernel for this dtype, or no memory for this shape.
            yield Finding(op, dtype, width, batch, error=str(error).partition("\n")[0])
        else:
            yield Finding(op, dtype, width, batch, *gaps)


def _seeded(torch: Any, device: Any, dtype: Any) -> Random:
    # Drawn on the CPU, so that every device sees the same inputs.
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(shape, generator=generator).to(device, dtype)


def _gaps(operation: Operation, rows: Tensor) -> tuple[float, float, float]:
    def gap(a: Tensor, b: Tensor) -> float:
        return float((a.float() - b.float()).abs().max())

    together = operation(rows)
    # The last rows matter: a kernel often treats those beyond its last full tile apart.
    sampled = range(len(rows) - 1, -1, -max(1, len(rows) // _SAMPLED_ROWS))
    return (
        max(gap(operation(rows[i : i + 1].clone()), together[i : i + 1]) for i in sampled),
        max(gap(operation(rows), together) for _ in range(_REPEATS)),
        float(together.abs().max()),
    )
