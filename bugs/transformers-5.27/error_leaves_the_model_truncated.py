"""After an error in an early-exit draft, the model goes on with only its first layers."""

import contextlib
import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=2, initializer_range=0.3)).eval()
prompt = torch.tensor([[3, 4, 5]])
expected = model.generate(prompt, max_new_tokens=8)[0].tolist()
with contextlib.suppress(ValueError):
    model.generate(
        prompt, max_new_tokens=8, assistant_early_exit=1, prefix_allowed_tokens_fn=lambda *_: []
    )
got = model.generate(prompt, max_new_tokens=8)[0].tolist()

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
