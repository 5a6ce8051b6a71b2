"""An unquantized Laguna does not load, since the routing bias in its checkpoint is passed over."""

import os
import sys
import tempfile

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from transformers import LagunaConfig, LagunaForCausalLM
from vllm import LLM

SIZES = {"vocab_size": 512, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32}
EXPERTS = {"num_experts": 8, "moe_intermediate_size": 64, "shared_expert_intermediate_size": 64}

with tempfile.TemporaryDirectory() as folder:
    LagunaForCausalLM(LagunaConfig(**SIZES, **HEADS, **EXPERTS)).save_pretrained(folder)
    try:
        LLM(folder, max_model_len=128, skip_tokenizer_init=True, enforce_eager=True)
        got = None
    except ValueError as error:
        if "e_score_correction_bias" not in (got := str(error)):
            raise

print("expected: it loads")
print("got:     ", got or "it loads")
sys.exit(int(bool(got)))
