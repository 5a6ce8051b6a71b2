"""How far an engine's logprobs lie from those of transformers."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any


def logprob_gaps(model: str, outputs: Sequence[Any]) -> list[float]:
    """One for each entry of vLLM's outputs, against the same text in float32."""
    given = [
        entry.logprob
        for output in outputs
        for entries in output.outputs[0].logprobs
        for entry in entries.values()
    ]
    return _gaps(given, _by_transformers(model, outputs, "float32"))


def rounding_gaps(model: str, outputs: Sequence[Any], dtype: str) -> list[float]:
    """The same for transformers itself in `dtype`."""
    return _gaps(*(_by_transformers(model, outputs, each) for each in (dtype, "float32")))


def _gaps(one: list[float], other: list[float]) -> list[float]:
    return [abs(a - b) for a, b in zip(one, other, strict=True)]


def _by_transformers(model: str, outputs: Sequence[Any], dtype: str) -> list[float]:
    import torch
    import transformers

    # Not by the Auto classes, in which vLLM registers some configs of its own.
    config = json.loads(Path(model, "config.json").read_bytes())
    [architecture] = config["architectures"]
    options = {"dtype": dtype, "attn_implementation": "eager", "experts_implementation": "eager"}
    if config.get("quantization_config", {}).get("quant_method") == "fp8":
        options["quantization_config"] = transformers.FineGrainedFP8Config(dequantize=True)
    reference, logprobs = getattr(transformers, architecture).from_pretrained(model, **options), []
    for output in outputs:
        prompt, [answer] = output.prompt_token_ids, output.outputs
        with torch.no_grad():
            tokens = torch.tensor([[*prompt, *answer.token_ids]])
            given = {"use_cache": False}
            if getattr(reference.config, "prefix_lm", False):  # its prompt attends both ways
                given["token_type_ids"] = (torch.arange(tokens.numel()) < len(prompt)).long()[None]
            logits = reference(tokens, **given).logits[0].float()
        rows = logits[len(prompt) - 1 : -1].log_softmax(-1).tolist()
        for row, entries in zip(rows, answer.logprobs, strict=True):
            logprobs += [row[token] for token in entries]
    return logprobs
