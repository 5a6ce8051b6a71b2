"""Assisted generation feeds the whole prompt to a cache that already holds its start."""

import sys

import torch
from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=2, initializer_range=0.3)).eval()
prompt = torch.tensor([[*range(3, 13), 3, 4]])


@torch.no_grad()
def continued(**drafts):
    cache = DynamicCache(config=model.config)
    model(prompt[:, :-2], cache=cache)
    return model.generate(prompt, cache=cache, max_new_tokens=8, **drafts)[0, 12:].tolist()


expected, got = continued(), continued(prompt_lookup_num_tokens=3)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
