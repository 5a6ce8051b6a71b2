"""The same requests in one batch and one by one."""

from typing import Any

PROMPTS = [{"prompt_token_ids": list(range(40 + n, 50 + 3 * n))} for n in range(12)]


def logprobs(llm: Any, *, together: bool) -> list[dict[int, float]]:
    """A row for each generated position."""
    from vllm import SamplingParams

    params = SamplingParams(max_tokens=12, logprobs=5, temperature=0, ignore_eos=True)
    batches = [PROMPTS] if together else PROMPTS
    return [
        {token: entry.logprob for token, entry in row.items()}
        for batch in batches
        for output in llm.generate(batch, params, use_tqdm=False)
        for row in output.outputs[0].logprobs
    ]
