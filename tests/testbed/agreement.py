"""How far an engine's logprobs lie from those of transformers."""

from collections.abc import Sequence
from typing import Any


def logprob_gaps(model: str, outputs: Sequence[Any]) -> list[float]:
    """One for each entry of vLLM's outputs, against the same text in float32."""
    import torch
    from transformers import AutoModelForCausalLM

    options = {"dtype": torch.float32, "attn_implementation": "eager"}
    reference, gaps = AutoModelForCausalLM.from_pretrained(model, **options), []
    for output in outputs:
        prompt, [answer] = output.prompt_token_ids, output.outputs
        logits = reference(torch.tensor([[*prompt, *answer.token_ids]])).logits[0]
        wanted = logits[len(prompt) - 1 : -1].log_softmax(-1).tolist()
        for row, entries in zip(wanted, answer.logprobs, strict=True):
            gaps += [abs(entry.logprob - row[token]) for token, entry in entries.items()]
    return gaps
