"""prefix_allowed_tokens_fn is asked what may follow a drafted EOS, and a trie has no answer."""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=2, initializer_range=0.3)).eval()
assistant = LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=1)).eval()
prompt, answer = torch.tensor([[3, 4]]), [5, 6, model.config.eos_token_id]
options = {
    "max_new_tokens": 10,
    "prefix_allowed_tokens_fn": lambda _, ids: answer[len(ids) - 2 :][:1],
}
expected = model.generate(prompt, **options)[0].tolist()
try:
    got = model.generate(prompt, **options, assistant_model=assistant)[0].tolist()
except ValueError as error:
    got = repr(error)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
