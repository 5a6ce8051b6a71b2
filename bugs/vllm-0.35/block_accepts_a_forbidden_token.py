"""Block verification accepts a draft that allowed_token_ids forbids."""

import os
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams
from vllm.sampling_params import StructuredOutputsParams

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"

speculation = {
    "method": "ngram",
    "num_speculative_tokens": 3,
    "prompt_lookup_min": 1,
    "prompt_lookup_max": 1,
    "rejection_sample_method": "block",
}
llm = LLM(
    MODEL, enforce_eager=True, dtype="float32", max_model_len=128, speculative_config=speculation
)
tokenizer = llm.get_tokenizer()
x, a, b = tokenizer.convert_tokens_to_ids(["x", "a", "b"])
# After the drafted "a" the grammar wants another, so no token at all is left in that row.
parameters = SamplingParams(
    temperature=1,
    max_tokens=4,
    allowed_token_ids=[x, b, tokenizer.eos_token_id],
    structured_outputs=StructuredOutputsParams(regex="x(aaa|bbb)"),
)
[result] = llm.generate({"prompt_token_ids": [x, a, a, a, b]}, parameters, use_tqdm=False)
expected, got = "xbbb", result.outputs[0].text

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
