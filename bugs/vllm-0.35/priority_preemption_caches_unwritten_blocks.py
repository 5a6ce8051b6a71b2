"""A request that is preempted in the step that scheduled it resumes from blocks never written."""

import os
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"

llm = LLM(
    MODEL,
    enforce_eager=True,
    dtype="float32",
    max_model_len=128,
    block_size=16,
    num_gpu_blocks_override=9,
    max_num_batched_tokens=48,
    max_num_seqs=4,
    long_prefill_token_threshold=32,
    scheduling_policy="priority",
    enable_prefix_caching=True,
    async_scheduling=False,
)
engine, victim = llm.llm_engine, {"prompt_token_ids": list(range(200, 312))}
parameters = SamplingParams(temperature=0, max_tokens=1, logprobs=0)
engine.add_request("victim", victim, parameters, priority=1)
engine.step()
urgent = {"prompt_token_ids": list(range(100, 116))}
engine.add_request("urgent", urgent, SamplingParams(max_tokens=4, ignore_eos=True), priority=0)
results = {}
while engine.has_unfinished_requests():
    results |= {result.request_id: result for result in engine.step()}
llm.reset_prefix_cache()
[alone] = llm.generate(victim, parameters, use_tqdm=False)
expected, got = (result.outputs[0].cumulative_logprob for result in (alone, results["victim"]))

print("The logprob of the first token")
print(f"expected: {expected:.4f}")
print(f"got:      {got:.4f}")
sys.exit(int(not abs(got - expected) < 1e-3))
