"""A prompt that ends inside a character comes back, whole, in the answer's text."""

import os
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = "This is only in the prompt"

llm = LLM(MODEL, enforce_eager=True, dtype="float32", max_model_len=128)
prompt = llm.get_tokenizer().encode(f"{WORDS} \N{EGYPTIAN HIEROGLYPH A001}")[:-1]
parameters = SamplingParams(max_tokens=4, temperature=0, ignore_eos=True)
[result] = llm.generate({"prompt_token_ids": prompt}, parameters)
got = result.outputs[0].text

print("expected: the text of 4 tokens")
print("got:     ", ascii(got))
sys.exit(int(WORDS in got))
