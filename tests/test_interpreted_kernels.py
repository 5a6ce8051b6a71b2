"""What makes interpreted-vllm fast, held to Triton's plain interpreter and vLLM's kernels."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from testbed.engine import NGRAM, draft_model

pytestmark = [pytest.mark.engine, pytest.mark.interpreted]


def both_ways(module, tmp_path, *arguments):
    """Run a program of the testbed as usual, and with TRITON_INTERPRET=1. Return its two files."""
    files = tmp_path / "fast", tmp_path / "plain"
    for plain, file in enumerate(files):
        command = [sys.executable, "-m", f"testbed.{module}", file, *arguments]
        env = os.environ | {"TRITON_INTERPRET": str(plain)}
        subprocess.run(command, cwd=Path(__file__).parent, env=env, check=True)
    return files


def test_the_language_means_what_it_does_in_the_plain_interpreter(tmp_path):
    import torch

    fast, plain = map(torch.load, both_ways("kernel_zoo", tmp_path))
    for name in ("integers", "atomics"):
        torch.testing.assert_close({name: fast[name]}, {name: plain[name]}, rtol=0, atol=0)
    torch.testing.assert_close(fast, plain, rtol=1e-5, atol=1e-5, equal_nan=True)


@pytest.mark.device_memory(gib=2)
@pytest.mark.parametrize(
    "drafter", ["ngram", pytest.param("sampled-blocks", marks=pytest.mark.slow)]
)
def test_a_whole_engine_draws_the_same_tokens_in_the_plain_interpreter(
    tiny_model, tmp_path, drafter
):
    """That one has vLLM's attention kernel and its block sizes too."""
    blocks = {"draft_sample_method": "probabilistic", "rejection_sample_method": "block"}
    config = NGRAM if drafter == "ngram" else draft_model(tiny_model) | blocks
    files = both_ways("sampled_outputs", tmp_path, tiny_model.target, json.dumps(config))
    fast, plain = (json.loads(file.read_text()) for file in files)
    assert len(plain) == 15
    assert fast == [{k: pytest.approx(v, abs=1e-4) for k, v in row.items()} for row in plain]


@pytest.mark.isolated
def test_bfloat16_rounds_as_in_torch():
    """Triton's own interpreter cannot be the judge: it holds bfloat16 as integers."""
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def kernel(wide, out, width: tl.constexpr):
        x = tl.load(wide + tl.arange(0, width))
        narrow = x.to(tl.bfloat16)
        tl.store(out + tl.arange(0, width), narrow * narrow + narrow)
        tl.store(out + width + tl.arange(0, width), x.to(tl.bfloat16, fp_downcast_rounding="rtz"))

    wide, out = torch.randn(256), torch.zeros(2, 256, dtype=torch.bfloat16)
    kernel[(1,)](wide, out, 256)
    narrow, cut = wide.bfloat16(), (wide.view(torch.int32) & -(2**16)).view(torch.float32)
    assert out.tolist() == [(narrow * narrow + narrow).tolist(), cut.tolist()]


@pytest.mark.isolated
def test_attention_and_linear_layers_in_torch_agree_with_what_they_replace():
    import torch
    from vllm.v1.attention.ops.triton_unified_attention import unified_attention

    from interpreted_vllm._vllm.attention import attend
    from interpreted_vllm._vllm.linear import linear

    torch.manual_seed(0)
    # A decode, a verification, a prefill, a later chunk of one, and padding.
    counts, lengths = [1, 4, 21, 9, 0], [33, 48, 21, 64, 0]
    tolerances = {torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
    features = [{}, {"window_size": (7, 0)}, {"window_size": (16, 0)}, {"softcap": 0.5}]
    features += [{"causal": False}, {"sinks": torch.randn(4)}, {"alibi_slopes": torch.rand(4)}]
    for (dtype, tolerance), kv_heads in itertools.product(tolerances.items(), (4, 2)):
        queries = torch.randn(sum(counts), 4, 32, dtype=dtype)
        keys, values = torch.randn(20, 16, kv_heads, 64, dtype=dtype).split(32, dim=-1)
        for feature in features if dtype == torch.float32 else features[:1]:
            arguments = {
                "q": queries,
                "k": keys,
                "v": values,
                "softmax_scale": 0.2,
                "causal": True,
                "cu_seqlens_q": torch.tensor([0, *itertools.accumulate(counts)], dtype=torch.int32),
                "seqused_k": torch.tensor(lengths, dtype=torch.int32),
                "block_table": torch.randperm(20, dtype=torch.int32).view(5, 4),
                "max_seqlen_q": 21,
                "max_seqlen_k": 64,
                "window_size": (-1, -1),
                "softcap": 0,
                **dict.fromkeys(["q_descale", "k_descale", "v_descale"]),
                **feature,
            }
            found, wanted = torch.zeros(2, *queries.shape, dtype=dtype)
            attend(out=found, **arguments)
            unified_attention(out=wanted, **arguments)
            torch.testing.assert_close(found, wanted, rtol=0, atol=tolerance)

        layer = queries[:, 0], keys[0, :, 0], values[0, 0, 0, :16]
        torch.testing.assert_close(linear(*layer), torch.nn.functional.linear(*layer))
