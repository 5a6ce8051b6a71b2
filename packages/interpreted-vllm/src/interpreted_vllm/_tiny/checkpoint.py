"""Write a twin as transformers writes the real model."""

from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

from .config import shrunk
from .errors import TwinError
from .mtp import COUNTS, mtp_head
from .tokenizer import make_tokenizer
from .weights import fill

_MOST_PARAMETERS = 30_000_000
# Where a type's defaults lack what its published models have.
_USUAL: dict[str, dict[str, Any]] = {
    "bamba": {"attn_layer_indices": [3]},
    "deepseek_v2": {"num_experts_per_tok": 6},
    "deepseek_v3": {"topk_method": "noaux_tc", "scoring_func": "sigmoid"},
    "granitemoehybrid": {"layer_types": ["mamba", "mamba", "mamba", "attention"] * 8},
    "lfm2_moe": {"layer_types": ["conv", "conv", "full_attention", "conv"] * 8},
    "llama": {"num_key_value_heads": 8},
}


def write_twin(model: str, folder: Path) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    twin = _build(_real_config(model))
    fill(twin)
    twin.to(torch.bfloat16).save_pretrained(folder)
    make_tokenizer().save_pretrained(folder)
    target = load_file(file := folder / "model.safetensors")
    head = mtp_head(twin.config, target)
    save_file(target | head, file, {"format": "pt"})
    for name in COUNTS:
        if head or getattr(twin.config, name, None):
            setattr(twin.config, name, int(bool(head)))
    twin.config.save_pretrained(folder)


def _real_config(model: str) -> Any:
    """Of a model that also reads images, the part for text."""
    try:
        if model in transformers.CONFIG_MAPPING and not Path(model).exists():
            config = AutoConfig.for_model(model, **_USUAL.get(model, {}))
        else:
            config = AutoConfig.from_pretrained(model, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise TwinError(
            f"cannot read the config of {model!r}: give a model type of transformers, a name on "
            f"the hub, a folder or a config.json ({str(error).splitlines()[0]})"
        ) from None
    text = config.get_text_config()
    if type(text) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise TwinError(f"the model_type {text.model_type!r} generates no text: give one that does")
    return text


def _build(real: Any) -> Any:
    fields = shrunk(original := real.to_dict())
    left = {n: v for n, v in fields.items() if type(v) is int and v == original.get(n) and v > 8}
    largest = ", ".join(f"{n}={left[n]}" for n in sorted(left, key=left.__getitem__)[:-4:-1])
    advice = f"The largest fields left are {largest}. " * bool(left)
    advice += "Give a published model's config, or a config.json with the field mended"
    try:
        config = type(real).from_dict(fields)
        with torch.device("meta"):
            size = AutoModelForCausalLM.from_config(config).num_parameters()
    except Exception as error:  # each model checks its config in its own way
        said = " ".join(str(error).split()).rstrip(".")
        raise TwinError(f"cannot shrink {real.model_type}: {said}. {advice}") from None
    if size > _MOST_PARAMETERS:
        raise TwinError(f"cannot shrink {real.model_type} below {size:,} parameters. {advice}")
    return AutoModelForCausalLM.from_config(config, dtype=torch.float32)
