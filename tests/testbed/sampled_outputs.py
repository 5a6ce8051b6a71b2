"""As a program: save an engine's seeded answers to requests that use every sampler kernel."""

import json
import os
import sys
from pathlib import Path

from testbed.engine import IN_PROCESS_ENV, tiny_engine_kwargs

REQUESTS = (
    {"temperature": 0, "repetition_penalty": 0.8, "presence_penalty": -0.5, "bad_words": ["the"]},
    {"temperature": 0.7, "top_k": 4, "top_p": 0.9, "min_tokens": 3, "logit_bias": {9: 2.0}},
    {"temperature": 1.0, "top_p": 0.7, "min_p": 0.05},
)


def answers(model: str, speculative_config: dict) -> list[dict]:
    os.environ.update(IN_PROCESS_ENV)
    from vllm import LLM, SamplingParams

    settings = {"max_model_len": 64, "max_num_seqs": 4, "max_num_batched_tokens": 24}
    llm = LLM(model, **tiny_engine_kwargs(**settings), speculative_config=speculative_config)
    params = [SamplingParams(max_tokens=5, seed=1, logprobs=2, **fields) for fields in REQUESTS]
    outputs = llm.generate(["of the class of the class of"] * len(params), params)
    return [
        {"token": token, **{str(id): [e.rank, e.logprob] for id, e in row.items()}}
        for output in outputs
        for token, row in zip(output.outputs[0].token_ids, output.outputs[0].logprobs, strict=True)
    ]


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(answers(sys.argv[2], json.loads(sys.argv[3]))))
