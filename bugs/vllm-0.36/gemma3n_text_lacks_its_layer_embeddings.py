"""The text-only Gemma 3n never looks up the embedding that each layer has for a token."""

import os
import sys
import tempfile

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

import torch
from transformers import Gemma3nForCausalLM, Gemma3nTextConfig
from vllm import LLM, SamplingParams

PROMPT = list(range(40, 50))
SIZES = {"vocab_size": 512, "vocab_size_per_layer_input": 512, "hidden_size": 64, "head_dim": 32}
LAYERS = {"num_hidden_layers": 2, "num_kv_shared_layers": 0, "intermediate_size": 64}

torch.manual_seed(0)
config = Gemma3nTextConfig(**SIZES, **LAYERS, hidden_size_per_layer_input=16, initializer_range=0.2)
model = Gemma3nForCausalLM(config)
for layer in model.model.layers:
    layer.altup.correct_output_scale.data.fill_(1)  # it starts at 0, which shuts that input out
with tempfile.TemporaryDirectory() as folder:
    model.save_pretrained(folder)
    options = {"dtype": "float32", "max_model_len": 128, "enforce_eager": True}
    llm = LLM(folder, skip_tokenizer_init=True, **options)
[output] = llm.generate({"prompt_token_ids": PROMPT}, SamplingParams(max_tokens=1, logprobs=5))


def gap():
    wanted = model(torch.tensor([PROMPT])).logits[0, -1].log_softmax(-1).tolist()
    return max(abs(e.logprob - wanted[token]) for token, e in output.outputs[0].logprobs[0].items())


whole = gap()
model.model.embed_tokens_per_layer.weight.data.zero_()

print("expected: the logprobs of transformers, within 0.01")
print(f"got:      a gap of {whole:.2g}, and of {gap():.2g} to transformers without that embedding")
sys.exit(int(whole > 0.01))
