"""A hybrid model keeps states for the first draft length only, and a schedule can grow it."""

import copy
import sys

import torch
from transformers import Qwen3NextConfig, Qwen3NextForCausalLM

torch.manual_seed(0)
config = Qwen3NextConfig(
    vocab_size=64,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=2,
    num_key_value_heads=2,
    head_dim=16,
    layer_types=["linear_attention", "full_attention"],
    linear_num_key_heads=1,
    linear_num_value_heads=1,
    mlp_only_layers=[0, 1],
    initializer_range=0.3,
)
model = Qwen3NextForCausalLM(config).eval()
# An assistant that is right now and then.
assistant = copy.deepcopy(model)
assistant.lm_head.weight.data += 0.05 * torch.randn_like(assistant.lm_head.weight)
assistant.generation_config.update(num_assistant_tokens=3, assistant_confidence_threshold=0)


def generated(schedule):
    assistant.generation_config.num_assistant_tokens_schedule = schedule
    return model.generate(prompt, max_new_tokens=30, assistant_model=assistant)[0].tolist()


prompt = torch.tensor([[3, 4, 5]])
expected = model.generate(prompt, max_new_tokens=30)[0].tolist()
assert generated("constant") == expected
try:
    got = generated("heuristic_transient")
except IndexError as error:
    got = repr(error)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
