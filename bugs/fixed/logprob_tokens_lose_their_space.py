"""Under a tokenizer in Llama 2's layout, the tokens in logprobs lack their leading space."""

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

pieces = ["<eos>", "▁", "a", "b", "▁a", "▁b", *(f"<{number}>" for number in range(503))]
backend = tokenizers.Tokenizer(
    tokenizers.models.BPE({piece: n for n, piece in enumerate(pieces)}, [("▁", "a"), ("▁", "b")])
)
normalizers, decoders = tokenizers.normalizers, tokenizers.decoders
backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
backend.decoder = decoders.Sequence(
    [decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
)
with tempfile.TemporaryDirectory() as folder:
    PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<eos>").save_pretrained(folder)
    llm = LLM(TWIN, tokenizer=folder, enforce_eager=True, max_model_len=128)
[result] = llm.generate("a b ab", SamplingParams(max_tokens=1, prompt_logprobs=0))
expected = [" b", " a", "b"]
got = [entry.decoded_token for row in result.prompt_logprobs[1:] for entry in row.values()]

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
