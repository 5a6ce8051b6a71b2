"""Logprobs fail when they hold a token of the model's that its SentencePiece tokenizer lacks."""

import os
import subprocess
import sys
import tempfile

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

import tokenizers
from transformers import PreTrainedTokenizerFast
from vllm import LLM, SamplingParams

command = ["interpreted-vllm", "tiny", "llama"]
TWIN = subprocess.check_output(command, text=True).strip()

pieces = ["<eos>", "▁", "a", "▁a", *(f"<{number}>" for number in range(490))]  # the model has 509
backend = tokenizers.Tokenizer(
    tokenizers.models.BPE({piece: n for n, piece in enumerate(pieces)}, [("▁", "a")])
)
backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
backend.decoder = tokenizers.decoders.Metaspace()
with tempfile.TemporaryDirectory() as folder:
    PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<eos>").save_pretrained(folder)
    llm = LLM(TWIN, tokenizer=folder, enforce_eager=True, max_model_len=128, max_logprobs=-1)
expected = "509 logprobs"
try:
    [result] = llm.generate("a a", SamplingParams(temperature=0, max_tokens=1, logprobs=-1))
    got = f"{len(result.outputs[0].logprobs[0])} logprobs"
except Exception as error:
    got = repr(error)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
