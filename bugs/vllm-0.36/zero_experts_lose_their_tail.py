"""LongCat's identity experts give zeros past the last multiple of 256 in the hidden size."""

import sys

import torch
from vllm.model_executor.layers.fused_moe.fused_moe import zero_experts_compute_triton

states = torch.ones(1, 384, device="cuda")
# Expert 8 of 8 is the first identity expert.
experts, weights = torch.tensor([[8]], device="cuda"), torch.ones(1, 1, device="cuda")
got = int(zero_experts_compute_triton(experts, weights, 8, "identity", states).sum())

print("expected: 384 ones")
print(f"got:      {got} ones")
sys.exit(int(got != 384))
