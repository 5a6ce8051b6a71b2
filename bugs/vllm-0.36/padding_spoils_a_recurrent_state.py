"""A prompt of one token that joins a speculating hybrid gets other logprobs than it does alone."""

import os
import sys
import tempfile

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

import torch
from transformers import Lfm2Config, Lfm2ForCausalLM
from vllm import LLM, SamplingParams

SIZES = {"vocab_size": 512, "hidden_size": 64, "block_dim": 64, "conv_dim": 64}
LAYERS = {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 64}

torch.manual_seed(0)
with tempfile.TemporaryDirectory() as folder:
    config = Lfm2Config(**SIZES, **LAYERS, **HEADS, initializer_range=0.2)
    Lfm2ForCausalLM(config).save_pretrained(folder)
    options = {"dtype": "float32", "max_model_len": 128, "enforce_eager": True}
    speculation = {"method": "ngram", "num_speculative_tokens": 3}
    llm = LLM(folder, skip_tokenizer_init=True, speculative_config=speculation, **options)
prompt = {"prompt_token_ids": [100]}
parameters = SamplingParams(temperature=0, max_tokens=2, logprobs=0, ignore_eos=True)
[alone] = llm.generate(prompt, parameters)

engine, results = llm.llm_engine, {}
host = SamplingParams(temperature=0, max_tokens=40, ignore_eos=True)
engine.add_request("host", {"prompt_token_ids": [5, 6, 5, 6]}, host)
for _ in range(4):
    engine.step()
engine.add_request("late", prompt, parameters)
while engine.has_unfinished_requests():
    results |= {result.request_id: result for result in engine.step()}
expected, got = (result.outputs[0] for result in (alone, results["late"]))

print(f"expected: {expected.token_ids} with a logprob of {expected.cumulative_logprob:.3f}")
print(f"got:      {got.token_ids} with a logprob of {got.cumulative_logprob:.3f}")
sys.exit(int(abs(expected.cumulative_logprob - got.cumulative_logprob) > 0.02))
