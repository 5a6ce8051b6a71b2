"""The references for vLLM's compiled operations, held to computations that share no code."""

# ruff: noqa: E501

import itertools
import math
import os
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.engine, pytest.mark.interpreted]
only = pytest.mark.accelerator


@pytest.fixture(autouse=True)
def _gpu(monkeypatch):
    global torch, ops, platform
    import torch
    from vllm import _custom_ops as ops
    from vllm.platforms import current_platform as platform

    from interpreted_vllm._device.state import device

    # Put back afterwards, or later tests could not fork from this process.
    monkeypatch.setattr(device, "is_initialized", device.is_initialized)
    torch.manual_seed(0)
    with torch.device(platform.device_type):
        yield


def normal(*shape, dtype="float16"):
    return torch.randn(shape).to(getattr(torch, dtype))


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def one():
    return torch.tensor(1.0)


def assert_near(actual, expected, tolerance=3e-3):
    torch.testing.assert_close(actual.float(), expected.float(), atol=tolerance, rtol=tolerance)


def normed(x):
    return x.float() / (x.float().square().mean(-1, keepdim=True) + 1e-2).sqrt()


def test_norms():
    x, residual, weight = normal(3, 128)[:, :64], normal(3, 64), normal(64)
    out, total = torch.empty_like(residual), x + residual
    ops.rms_norm(out, x, weight, 1e-2)
    assert_near(out, normed(x) * weight)
    ops.fused_add_rms_norm(x, residual, weight, 1e-2)
    assert torch.equal(residual, total)
    assert_near(x, normed(total) * weight)


@pytest.mark.parametrize("is_neox", [True, False])
def test_rotary_embedding(is_neox):
    from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding

    positions, cache = torch.tensor([5, 0, 9]), normal(10, 16)
    query, key, _ = normal(3, 256).split([128, 64, 64], 1)
    expected = RotaryEmbedding.forward_static(
        positions, query.float(), key.float(), 32, 16, cache.float(), is_neox
    )
    ops.rotary_embedding(positions, query, key, 32, cache, is_neox)
    assert_near(torch.cat([query, key], 1), torch.cat(expected, 1))


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("silu_and_mul", lambda a, b: a * a.sigmoid() * b),
        ("mul_and_silu", lambda a, b: a * b.sigmoid() * b),
        ("gelu_and_mul", lambda a, b: a * (1 + (a / 2**0.5).erf()) / 2 * b),
    ],
)
def test_gated_activations(name, formula):
    x, out = normal(3, 32), normal(3, 16)
    getattr(torch.ops._C, name)(out, x)
    assert_near(out, formula(*x.float().chunk(2, 1)))


class Batch:
    """Sequences in a shuffled cache, whose unused entries are NaN."""

    def __init__(self, queries, keys, size=64, dtype="float16"):
        self.queries, self.keys = queries, keys
        self.q = normal(sum(queries), 4, size, dtype=dtype)
        self.k, self.v = normal(2, sum(keys), 2, size, dtype=dtype)
        self.starts, self.lengths = ints(0, *itertools.accumulate(queries)), ints(*keys)
        self.table = (1 + torch.randperm(3 * len(keys))).int().view(-1, 3)
        slots = (self.table[..., None] * 16 + torch.arange(16)).flatten(1)
        self.slots = torch.cat([row[:n] for row, n in zip(slots, keys, strict=True)])

    def caches(self, write, key_shape, value_shape):
        shapes = ((1 + self.table.numel(), *shape) for shape in (key_shape, value_shape))
        caches = [torch.full(shape, math.nan, dtype=self.k.dtype) for shape in shapes]
        # A last token of padding, which must be written nowhere.
        k, v = (torch.cat([part, part[:1]]) for part in (self.k, self.v))
        write(k, v, *caches, torch.cat([self.slots, torch.tensor([-1])]), "auto", one(), one())
        assert all(cache.isfinite().sum() == self.k.numel() for cache in caches)
        return caches

    def expected(self, causal=True, window_size=None, softcap=0, alibi_slopes=None, s_aux=None):
        outs, sums = [], []
        parts = self.q.split(self.queries), self.k.split(self.keys), self.v.split(self.keys)
        for q, k, v in zip(*parts, strict=True):
            k, v = (part.float().repeat_interleave(2, 1) for part in (k, v))
            scores = torch.einsum("qhd,khd->hqk", q.float(), k) / q.shape[-1] ** 0.5
            behind = torch.arange(len(k) - len(q), len(k))[:, None] - torch.arange(len(k))
            if softcap:
                scores = softcap * (scores / softcap).tanh()
            if alibi_slopes is not None:
                scores -= alibi_slopes[:, None, None] * behind.abs()
            left, right = window_size or (math.inf, 0 if causal else math.inf)
            scores = scores.masked_fill((behind > left) | (-behind > right), -math.inf)
            total = scores.logsumexp(-1)
            if s_aux is not None:
                total = total.logaddexp(s_aux.float()[:, None])
            outs.append(torch.einsum("hqk,khd->qhd", (scores - total[..., None]).exp(), v))
            sums.append(total)
        return torch.cat(outs), torch.cat(sums, 1)

    def flash(self, paged=True, **options):
        if platform.is_xpu():
            from vllm_xpu_kernels.flash_attn_interface import flash_attn_varlen_func
        else:
            from vllm.vllm_flash_attn import flash_attn_varlen_func
        k, v = self.k, self.v
        if paged:
            k, v = self.caches(ops.reshape_and_cache_flash, *[(16, *k.shape[1:])] * 2)
            options = {"block_table": self.table, "seqused_k": self.lengths} | options
        else:
            options["cu_seqlens_k"] = ints(0, *itertools.accumulate(self.keys))
        maximums = {"max_seqlen_q": max(self.queries), "max_seqlen_k": max(self.keys)}
        return flash_attn_varlen_func(
            self.q, k, v, cu_seqlens_q=self.starts, return_softmax_lse=True, **maximums | options
        )

    def rocm(self, max_seq_len=48, alibi_slopes=None):
        size, out = self.q.shape[-1], torch.zeros_like(self.q)
        caches = self.caches(ops.reshape_and_cache, (2, size // 8, 16, 8), (2, size, 16))
        sums = torch.empty(len(self.keys), 4, 1)
        scratch = sums, sums.clone(), normal(len(self.keys), 4, 1, size)
        ops.paged_attention_rocm(
            *(out, *scratch, self.q, *caches, 2, size**-0.5, self.table, self.lengths),
            *(self.starts, 16, max_seq_len, alibi_slopes, "auto", one(), one()),
        )
        return out


@pytest.mark.parametrize("paged", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        pytest.param(options, id=name, marks=only(*accelerators.split()))
        for name, accelerators, options in [
            ("causal", "cuda xpu", dict),
            ("both-ways", "cuda xpu", lambda: {"causal": False}),
            ("window", "cuda xpu", lambda: {"causal": False, "window_size": [7, 2]}),
            ("alibi", "cuda", lambda: {"causal": False, "alibi_slopes": torch.rand(4)}),
            ("softcap", "cuda", lambda: {"fa_version": 3, "softcap": 1.5}),
            ("sliding", "cuda", lambda: {"fa_version": 3, "window_size": [7, 0]}),
            ("sinks", "cuda", lambda: {"fa_version": 3, "s_aux": normal(4, dtype="bfloat16")}),
        ]
    ],
)
def test_flash_attention(options, paged):
    batch, options = Batch([1, 5, 0, 1, 5], [40, 5, 0, 3, 21]), {"causal": True} | options()
    out, lse = batch.flash(paged, **options)
    options.pop("fa_version", None)
    expected, expected_lse = batch.expected(**options)
    assert_near(out, expected)
    assert_near(lse, expected_lse)


@only("cuda", "xpu")
def test_attention_in_pieces_that_fit_into_memory(monkeypatch):
    monkeypatch.setattr("interpreted_vllm._ops.attention._MOST_ELEMENTS", 4 * 40 * 3)
    batch = Batch([8, 1, 1], [40, 7, 30])
    assert_near(batch.flash(causal=True)[0], batch.expected()[0])


@only("cuda")
def test_flash_attention_descales_fp8_by_head():
    batch, descale = Batch([2], [20]), torch.tensor([[0.5, 0.25]])
    batch.q, batch.k, batch.v = (x.to(torch.float8_e4m3fn) for x in (batch.q, batch.k, batch.v))
    out, _ = batch.flash(False, fa_version=3, causal=True, k_descale=descale, v_descale=2 * descale)
    batch.k, batch.v = batch.k.float() * descale.T, batch.v.float() * 2 * descale.T
    assert_near(out, batch.expected()[0], 0.03)


@only("cuda")
def test_flash_attention_adds_the_product_of_q_v_and_the_values():
    batch, q_v = Batch([2], [20]), normal(2, 4, 256)
    batch.v = normal(20, 2, 256)
    out, _ = batch.flash(False, fa_version=3, causal=True, q_v=q_v, softmax_scale=320**-0.5)
    batch.q, batch.k = torch.cat([batch.q, q_v], -1), torch.cat([batch.k, batch.v], -1)
    assert_near(out, batch.expected()[0])


@only("rocm")
@pytest.mark.parametrize("has_alibi", [False, True])
def test_rocm_attention_serves_the_sequences_with_one_query(has_alibi):
    batch, slopes = Batch([1, 3, 1], [40, 9, 16]), torch.rand(4) if has_alibi else None
    expected, _ = batch.expected(alibi_slopes=slopes)
    expected[1:4] = 0
    assert_near(batch.rocm(alibi_slopes=slopes), expected)


def test_merging_attention_agrees_with_vllms_triton_kernel():
    from vllm.v1.attention.ops.triton_merge_attn_states import merge_attn_states

    parts = normal(3, 2, 16), torch.randn(2, 3), normal(3, 2, 16), torch.randn(2, 3)
    parts[1][0, 1] = math.inf
    actual, expected = ((normal(3, 2, 16), torch.randn(2, 3)) for _ in range(2))
    ops.merge_attn_states(actual[0], *parts, actual[1], 2)
    merge_attn_states(expected[0], *parts, expected[1], 2)
    for pair in zip(actual, expected, strict=True):
        assert_near(*pair)


@only("rocm")
def test_skinny_products():
    weight, x, bias = normal(16, 24), normal(3, 24), normal(16)
    product = x.float() @ weight.float().T
    assert_near(ops.wvSplitK(weight, x, 304, bias), product + bias)
    assert_near(ops.LLMM1(weight, x[:1], 4), product[:1])


@pytest.mark.parametrize("per_token", [False, True])
def test_fp8_quantization_uses_the_range_of_the_gpus_type(per_token):
    from vllm.model_executor.layers.quantization.utils.quant_utils import get_fp8_min_max

    x = normal(3, 32) * torch.tensor([[1], [10], [100]])
    quantized, scale = ops.scaled_fp8_quant(x, use_per_token_if_dynamic=per_token)
    top = quantized.float().abs().amax(1) if per_token else quantized.float().abs().max()
    assert (top == get_fp8_min_max()[1]).all()
    assert_near(quantized.float() * scale, x, 1 / 16)


@only("cuda")
def test_scaled_product_with_scales_for_blocks():
    a, b = normal(3, 256, dtype="float8_e4m3fn"), normal(256, 256, dtype="float8_e4m3fn").T
    of_a, of_b = torch.rand(2, 3).T, torch.rand(2, 2).T
    expected = torch.einsum(
        "mik,ikjn,mi,ij->mjn",
        a.float().view(3, 2, 128),
        b.float().reshape(2, 128, 2, 128),
        of_a,
        of_b,
    )
    assert_near(ops.cutlass_scaled_mm(a, b, of_a, of_b, torch.float16), expected.flatten(1))


def test_routing_prefers_the_first_of_equal_experts():
    weights, experts, sources = torch.empty(2, 2), ints([0, 0], [0, 0]), ints([0, 0], [0, 0])
    logits = torch.tensor([[1.0, 3, 1, 1], [2, 1, 2, 1]]).log()
    ops.topk_softmax(weights, experts, sources, logits, True)
    assert experts.tolist() == [[1, 0], [0, 2]]
    assert_near(weights, torch.tensor([[0.75, 0.25], [0.5, 0.5]]))


def test_pairs_are_sorted_into_padded_blocks_of_the_local_experts():
    pairs, blocks, total = ints(*range(10)), ints(*range(5)), ints(0)
    topk_ids, expert_map = ints([2, 0], [1, 2], [-1, 2]), ints(0, -1, 1)
    ops.moe_align_block_size(topk_ids, 3, 2, pairs, blocks, total, expert_map)
    assert pairs.tolist() == [1, 6, 0, 3, 5, 6, 6, 6, 6, 6]
    assert (blocks.tolist(), total.item()) == ([0, 1, 1, -1, -1], 6)


def test_top_k_counts_from_the_start_of_each_row():
    logits, out = torch.tensor([[9.0, 1, 3, 2, 9], [1, 2, 3, 4, 5]]), ints([7, 7], [7, 7])
    torch.ops._C.top_k_per_row_prefill(logits, ints(1, 3), ints(4, 4), out, 2, 5, 1, 2)
    assert out.tolist() == [[1, 2], [0, -1]]


@only("xpu")
def test_xpus_gemma_norm_adds_one_to_the_weight():
    x, residual, weight, out = normal(3, 8), normal(3, 8), normal(8), normal(3, 8)
    expected = normed(x + residual) * (1 + weight.float())
    torch.ops._C.gemma_rms_norm(out, x + residual, weight, 1e-2)
    torch.ops._C.fused_add_gemma_rms_norm(x, residual, weight, 1e-2)
    assert_near(torch.stack([out, x]), expected.expand(2, 3, 8))


@only("xpu")
def test_xpus_sampler_draws_from_what_top_k_and_top_p_leave():
    logits, drawn = torch.tensor([0.2, 0.4, 0.1, 0.3]).log().repeat(4000, 1), torch.arange(4000)
    k, p, seeds = (
        torch.full([4000], 3),
        torch.full([4000], 0.75),
        torch.tensor([1, 0], device="cpu"),
    )
    torch.ops._xpu_C.topk_topp_sampler(drawn, None, logits, k, p, "raw_logits", seeds, 1.0)
    assert_near(drawn.bincount(minlength=4) / 4000, torch.tensor([0, 4 / 7, 0, 3 / 7]), 0.02)


def write_wide_token():
    key, caches = normal(1, 65, 64), (normal(1, 65, 8, 16, 8), normal(1, 65, 64, 16))
    ops.reshape_and_cache(key, key, *caches, torch.tensor([0]), "auto", one(), one())


def scaled_product(k, is_column_major):
    a, b = normal(2, k, dtype="float8_e4m3fn"), normal(16, k, dtype="float8_e4m3fn").T
    b = b if is_column_major else b.contiguous()
    torch.ops._C.cutlass_scaled_mm(normal(2, 16), a, b, one(), one(), None)


def decode(**options):
    return Batch([1], [20], **options)


# fmt: off
REFUSED = [
    ("cuda rocm xpu", "must be on the GPU", lambda: ops.rms_norm(normal(2, 8), normal(2, 8).cpu(), None, 1.0)),
    ("cuda rocm xpu", "weight must be torch.float16", lambda: ops.rms_norm(normal(2, 8), normal(2, 8), torch.ones(8), 1.0)),
    ("cuda rocm xpu", "input must be contiguous", lambda: torch.ops._C.silu_and_mul(normal(2, 8), normal(2, 32)[:, :16])),
    ("cuda rocm xpu", "positions must be torch.int64", lambda: ops.rotary_embedding(ints(0), normal(1, 8), None, 8, normal(4, 8), True)),
    ("cuda rocm xpu", "too short", lambda: ops.moe_align_block_size(ints([0, 1]), 2, 4, ints(0, 0, 0, 0), ints(0), ints(0))),
    ("cuda rocm", "only 512 chunks", write_wide_token),
    ("rocm", "Unsupported N 6", lambda: ops.wvSplitK(normal(16, 8), normal(6, 8), 304)),
    ("rocm", "K must be a multiple of 8", lambda: ops.wvSplitK(normal(16, 12), normal(1, 12), 304)),
    ("rocm", "Unsupported head size 32", lambda: decode(size=32).rocm()),
    ("rocm", "query must be torch.float16", lambda: decode(dtype="float32").rocm()),
    ("rocm", "too small for max_seq_len", lambda: decode().rocm(max_seq_len=257)),
    ("cuda xpu", "q must be torch.float16", lambda: decode(dtype="float32").flash()),
    ("cuda xpu", "seqused_k must be torch.int32", lambda: decode().flash(seqused_k=torch.tensor([20]))),
    ("cuda xpu", "negative entry", lambda: decode().flash(block_table=ints([1, -1]))),
    ("cuda", "Unsupported head size 36", lambda: decode(size=36).flash()),
    ("cuda", "s_aux must be torch.bfloat16", lambda: decode().flash(fa_version=3, s_aux=normal(4))),
    ("cuda", "scheduler_metadata must have shape", lambda: decode().flash(fa_version=3, scheduler_metadata=ints(0))),
    ("cuda", "misaligned address", lambda: ops.rms_norm(normal(2, 8), normal(2, 9)[:, 1:], None, 1.0)),
    ("cuda", "multiples of 16", lambda: scaled_product(24, True)),
    ("cuda", "transposed_b must be contiguous", lambda: scaled_product(32, False)),
]
# fmt: on


@pytest.mark.parametrize(
    ("message", "call"),
    [
        pytest.param(text, call, id=text, marks=only(*names.split()))
        for names, text, call in REFUSED
    ],
)
def test_what_the_real_operation_cannot_take_is_refused(message, call):
    with pytest.raises(RuntimeError, match=message):
        call()


@only("xpu")
def test_each_token_gets_its_own_adapter():
    x, down, up, out = normal(3, 16), normal(2, 1, 8, 16), normal(2, 1, 4, 8), normal(3, 10)
    indices, low, expected = torch.tensor([1, -1, 0]), torch.zeros(3, 8).half(), out.float()
    for token, adapter in ((0, 1), (2, 0)):
        expected[token, 2:6] += (
            up[adapter, 0].float() @ down[adapter, 0].float() @ x[token].float() / 8
        )
    torch.ops._xpu_C.bgmv_shrink(low, x, down, indices, 1 / 8)
    torch.ops._xpu_C.bgmv_expand_slice(out, low, up, indices, 2, 4, True)
    assert_near(out, expected)
    with pytest.raises(RuntimeError, match="inputs must be"):
        torch.ops._xpu_C.bgmv_shrink(low, x.float(), down.float(), indices, 1.0)


@only("rocm")
def test_each_of_several_gpus_tells_of_its_shared_memory():
    program = """import vllm._custom_ops as ops
for index in range(3):
    print(ops.get_max_shared_memory_per_block_device_attribute(index))"""
    env = {name: value for name, value in os.environ.items() if "VISIBLE_DEVICES" not in name}
    env["INTERPRETED_VLLM"] += ",gpus=2"
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert done.stdout.split()[-2:] == ["65536", "65536"]
    assert "invalid device ordinal 2" in done.stderr
