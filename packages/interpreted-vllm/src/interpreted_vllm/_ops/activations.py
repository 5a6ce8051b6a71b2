"""Activations. A gated one rounds the activated half to the input's dtype before it multiplies."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import gelu, silu

from .checks import FLOATS, front, require_aligned, require_among, require_contiguous, require_dtype
from .registry import Out, reference

_gelu_tanh = partial(gelu, approximate="tanh")


def _store(out: Tensor, input: Tensor, values: Tensor, is_vectorized: bool = True) -> None:
    require_dtype(FLOATS, input=input)
    require_dtype(input.dtype, out=out)
    require_contiguous(input=input)
    if is_vectorized and values.shape[-1] * input.itemsize % 16 == 0:
        require_aligned(16, input=input, out=out)
    front(out, *values.shape).copy_(values)


def halves(input: Tensor) -> tuple[Tensor, Tensor]:
    size = input.shape[-1] // 2
    return input[..., :size], input[..., size:]


def _gated(function: Callable[[Tensor], Tensor], input: Tensor) -> Tensor:
    gate, up = halves(input)
    return function(gate) * up


def _swish(x: Tensor, alpha: float) -> Tensor:
    return x * torch.sigmoid(alpha * x.float())


def _gelu_new(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + torch.tanh(0.79788456 * (x + 0.044715 * (x * x * x))))


def _gelu_fast(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + torch.tanh(x * 0.79788456 * (1 + 0.044715 * x * x)))


def _relu_squared(x: Tensor) -> Tensor:
    return x.relu().square()


def _clamped_silu(input: Tensor, limit: float, alpha: float, beta: float) -> Tensor:
    gate, up = halves(input)
    activated = _swish(gate.clamp(max=limit), alpha).to(input.dtype)
    return activated * (up.float().clamp(-limit, limit) + beta)


def _swigluoai(input: Tensor, alpha: float, limit: float) -> Tensor:
    gate, up = input[..., ::2].float(), input[..., 1::2].float()
    return _swish(gate.clamp(max=limit), alpha) * (up.clamp(-limit, limit) + 1)


def _swiglustep(input: Tensor, limit: float) -> Tensor:
    gate, up = halves(input.float())
    return silu(gate).clamp(max=limit) * up.clamp(-limit, limit)


def _situ(input: Tensor, beta: float, linear_beta: float) -> Tensor:
    gate, up = halves(input.float())
    if linear_beta > 0:
        up = linear_beta * torch.tanh(up / linear_beta)
    return beta * torch.tanh(gate / beta) * gate.sigmoid() * up


def _define(name: str, function: Callable[[Tensor], Tensor]) -> None:
    @reference("_C", name)
    def activation(out: Out, input: Tensor) -> None:
        _store(out, input, function(input))


_define("gelu_and_mul", partial(_gated, gelu))
_define("gelu_tanh_and_mul", partial(_gated, _gelu_tanh))
_define("mul_and_silu", lambda x: halves(x)[0] * silu(halves(x)[1]))
_define("gelu_new", _gelu_new)
_define("gelu_fast", _gelu_fast)
_define("gelu_quick", partial(_swish, alpha=1.702))
_define("relu_squared", _relu_squared)
_define("relu2_no_mul", _relu_squared)


@reference("_C")
def silu_and_mul(result: Out, input: Tensor) -> None:
    _store(result, input, _gated(silu, input))


@reference("_C")
def silu_and_mul_with_clamp(
    result: Out, input: Tensor, limit: float, alpha: float = 1.0, beta: float = 0.0
) -> None:
    _store(result, input, _clamped_silu(input, limit, alpha, beta))


@reference("_C")
def fatrelu_and_mul(out: Out, input: Tensor, threshold: float) -> None:
    _store(out, input, _gated(lambda gate: gate.where(gate.float() > threshold, 0), input))


@reference("_C")
def swigluoai_and_mul(out: Out, input: Tensor, alpha: float = 1.702, limit: float = 7.0) -> None:
    _store(out, input, _swigluoai(input, alpha, limit), is_vectorized=False)


@reference("_C")
def swiglustep_and_mul(out: Out, input: Tensor, limit: float = 7.0) -> None:
    _store(out, input, _swiglustep(input, limit))


@reference("_C")
def situ_and_mul(out: Out, input: Tensor, beta: float = 1.0, linear_beta: float = -1.0) -> None:
    _store(out, input, _situ(input, beta, linear_beta), is_vectorized=False)


@reference("_C")
def masked_moe_activation(
    out: Out,
    input: Tensor,
    valid_token_counts: Tensor,
    activation: str,
    clamp_limit: float = 0.0,
    alpha: float = 1.0,
    beta: float = 0.0,
    situ_beta: float = 1.0,
    situ_linear_beta: float = -1.0,
) -> None:
    plain: dict[str, Callable[[Tensor], Tensor]]
    plain = {"silu": silu, "gelu": gelu, "gelu_tanh": _gelu_tanh}
    clamped = partial(_clamped_silu, limit=clamp_limit, alpha=alpha, beta=beta)
    functions: dict[str, Callable[[Tensor], Tensor]] = {
        **{name: partial(_gated, function) for name, function in plain.items()},
        **{f"{name}_no_mul": function for name, function in plain.items()},
        **dict.fromkeys(("silu_with_clamp", "swigluoai_uninterleave"), clamped),
        "relu2_no_mul": _relu_squared,
        "situ": partial(_situ, beta=situ_beta, linear_beta=situ_linear_beta),
        "swigluoai": partial(_swigluoai, alpha=alpha, limit=clamp_limit),
        "swiglustep": partial(_swiglustep, limit=clamp_limit),
    }
    require_among(tuple(functions), activation=activation)
    require_dtype(FLOATS, input=input)
    require_dtype(input.dtype, out=out)
    require_dtype(torch.int32, valid_token_counts=valid_token_counts)
    require_contiguous(input=input, out=out)
    counts = (
        valid_token_counts[: len(input), None]
        if input.dim() == 3
        else valid_token_counts.view(-1)[0]
    )
    is_valid = torch.arange(input.shape[-2]) < counts
    out[is_valid] = functions[activation](input[is_valid]).to(out.dtype)
