"""Faults in the V1 model runner, as vLLM 0.32.0 has it on a CPU."""

VERIFIER = "vllm.v1.sample.rejection_sampler"
PROPOSE = "vllm.v1.worker.gpu_model_runner:GPUModelRunner.propose_draft_token_ids"
