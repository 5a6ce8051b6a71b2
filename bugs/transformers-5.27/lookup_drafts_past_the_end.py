"""Prompt lookup drafts beyond max_new_tokens, and so beyond the model's last position."""

import sys

import torch
from transformers import GPT2Config, GPT2LMHeadModel

torch.manual_seed(0)
config = GPT2Config(vocab_size=64, n_positions=32, n_embd=32, n_layer=1, n_head=2)
model, prompt = GPT2LMHeadModel(config).eval(), torch.tensor([[*range(1, 15)] * 2])
expected = model.generate(prompt, max_new_tokens=4)[0, 28:].tolist()
try:
    got = model.generate(prompt, max_new_tokens=4, prompt_lookup_num_tokens=10)[0, 28:].tolist()
except IndexError as error:
    got = repr(error)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
