"""On ROCm, the default attention backend leaves out Gemma 2's cap on attention scores.

Give another backend as an argument, such as TRITON_ATTN, to see it agree.
"""

import os
import sys
import tempfile

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

import torch
from transformers import Gemma2Config, Gemma2ForCausalLM
from vllm import LLM, SamplingParams

PROMPT = list(range(40, 90))
SIZES = {"vocab_size": 512, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32}

torch.manual_seed(0)
config = Gemma2Config(**SIZES, **HEADS, initializer_range=0.2, attn_logit_softcapping=0.5)
config._attn_implementation = "eager"
model = Gemma2ForCausalLM(config)
wanted = model(torch.tensor([PROMPT])).logits[0, -1].log_softmax(-1).tolist()
with tempfile.TemporaryDirectory() as folder:
    model.save_pretrained(folder)
    options = {"attention_backend": sys.argv[1]} if len(sys.argv) > 1 else {}
    llm = LLM(
        folder,
        enforce_eager=True,
        dtype="float32",
        max_model_len=128,
        skip_tokenizer_init=True,
        **options,
    )
[output] = llm.generate({"prompt_token_ids": PROMPT}, SamplingParams(max_tokens=1, logprobs=5))
gap = max(abs(e.logprob - wanted[token]) for token, e in output.outputs[0].logprobs[0].items())

print("expected: the logprobs of transformers, within 0.01")
print(f"got:      a gap of {gap:.2g}")
sys.exit(int(gap > 0.01))
