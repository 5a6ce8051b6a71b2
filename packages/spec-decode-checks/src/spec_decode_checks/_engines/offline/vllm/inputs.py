"""A request's fields as vLLM's `add_request` takes them. The driver and scripts share this."""

import copy
import json
import os
import tempfile
from pathlib import Path
from typing import Any


def rendered(llm: Any, messages: Any, tools: Any = None) -> Any:
    # vLLM turns the arguments of tool calls into mappings, in place.
    [prompt] = llm._preprocess_chat([copy.deepcopy(list(messages))], tools=tools)
    return prompt


def adapter(llm: Any, name: str) -> Any:
    """FOLDER#negated is a second adapter, which changes the model the other way."""
    from vllm.lora.request import LoRARequest

    folder = name.removesuffix("#negated")
    if folder == name:
        return LoRARequest("adapter", 1, folder)
    if not hasattr(llm, "negated"):
        llm.negated = tempfile.TemporaryDirectory(dir=os.environ.get("SPEC_DECODE_CHECKS_SCRATCH"))
        for file in Path(folder).absolute().glob("adapter_model*"):
            Path(llm.negated.name, file.name).symlink_to(file)
        config = json.loads(Path(folder, "adapter_config.json").read_text("utf-8-sig"))
        config["lora_alpha"] *= -1
        Path(llm.negated.name, "adapter_config.json").write_text(json.dumps(config))
    return LoRARequest("negated", 2, llm.negated.name)


def prepare(llm: Any, request: dict[str, Any]) -> dict[str, Any]:
    from vllm import sampling_params as sampling

    fields = dict(request)
    prompt = {"prompt_token_ids": fields.pop("prompt", None)}
    if messages := fields.pop("messages", None):
        prompt = rendered(llm, messages)
    if salt := fields.pop("cache_salt", None):
        prompt["cache_salt"] = salt
    if grammar := fields.get("structured_outputs"):
        fields["structured_outputs"] = sampling.StructuredOutputsParams(**grammar)
    if pattern := fields.get("repetition_detection"):
        fields["repetition_detection"] = sampling.RepetitionDetectionParams(**pattern)
    if ids := fields.get("prompt_logprob_token_ids"):
        rows = len(prompt["prompt_token_ids"]) - 1 - fields.get("prompt_logprob_start", 0)
        fields["prompt_logprob_token_ids"] = [ids] * rows
    if fields.pop("stream", False):
        fields["output_kind"] = sampling.RequestOutputKind.DELTA
    lora, priority = fields.pop("lora", None), fields.pop("priority", 0)
    return {
        "prompt": prompt,
        "params": sampling.SamplingParams(**fields),
        "lora_request": lora and adapter(llm, lora),
        "priority": priority,
    }
