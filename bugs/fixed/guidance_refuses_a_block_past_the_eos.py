"""With ignore_eos, guidance fails a request whose accepted drafts go on past the EOS."""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams
from vllm.sampling_params import StructuredOutputsParams

command = ["interpreted-vllm", "tiny", "llama"]
TWIN = subprocess.check_output(command, text=True).strip()

speculation = {
    "method": "ngram",
    "num_speculative_tokens": 3,
    "prompt_lookup_min": 1,
    "prompt_lookup_max": 3,
}
llm = LLM(
    TWIN,
    enforce_eager=True,
    max_model_len=128,
    structured_outputs_config={"backend": "guidance"},
    speculative_config=speculation,
)
tokenizer, got = llm.get_tokenizer(), []
for letter in "ABCDEFGH":  # after some of them, the model takes the drafted EOS
    pair = [tokenizer.convert_tokens_to_ids(letter), tokenizer.eos_token_id]
    parameters = SamplingParams(
        temperature=0,
        max_tokens=6,
        ignore_eos=True,
        allowed_token_ids=pair,
        structured_outputs=StructuredOutputsParams(regex=f"{letter}+"),
    )
    got.append(llm.generate({"prompt_token_ids": pair * 6}, parameters)[0].outputs[0].finish_reason)
expected = ["length"] * 8

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
