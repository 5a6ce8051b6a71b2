"""On two pipeline stages without async scheduling, a request with drafts is never answered."""

import os
import subprocess
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
os.environ["VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS"] = "30"

from vllm import LLM, SamplingParams

command = ["interpreted-vllm", "tiny", "llama", "--drafter", "draft_model"]
TWIN = subprocess.check_output(command, text=True).strip()

if __name__ == "__main__":
    llm = LLM(
        TWIN,
        max_model_len=128,
        max_num_seqs=4,
        enforce_eager=True,
        pipeline_parallel_size=2,
        async_scheduling=False,
        speculative_config={"model": f"{TWIN}/draft_model", "num_speculative_tokens": 3},
    )
    expected = "16 tokens"
    try:
        params = SamplingParams(temperature=0, max_tokens=16, ignore_eos=True)
        [result] = llm.generate({"prompt_token_ids": [60, 61, 62, 63]}, params, use_tqdm=False)
        got = f"{len(result.outputs[0].token_ids)} tokens"
    except (RuntimeError, TimeoutError) as error:
        got = str(error)

    print("expected:", expected)
    print("got:     ", got)
    sys.exit(int(got != expected))
