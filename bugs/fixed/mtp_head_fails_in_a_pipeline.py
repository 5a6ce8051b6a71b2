"""Qwen3-Next does not start with its MTP head under pipeline parallelism."""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams

command = ["interpreted-vllm", "tiny", "qwen3_next"]
TWIN = subprocess.check_output(command, text=True).strip()

if __name__ == "__main__":
    speculation = {"method": "mtp", "num_speculative_tokens": 1}
    expected = got = "an answer"
    try:
        llm = LLM(
            TWIN,
            enforce_eager=True,
            max_model_len=128,
            max_num_seqs=4,
            pipeline_parallel_size=2,
            enable_prefix_caching=False,
            speculative_config=speculation,
        )
        llm.generate("Hello", SamplingParams(max_tokens=4))
    except Exception as error:
        got = repr(error)

    print("expected:", expected)
    print("got:     ", got)
    sys.exit(int(got != expected))
