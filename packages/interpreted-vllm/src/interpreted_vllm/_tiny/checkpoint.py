"""Write a twin as transformers writes the real model, and its extras in folders within it."""

import json
import re
import sys
import textwrap
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

from .adapter import adapter
from .config import shrunk
from .drafters import MAKERS
from .errors import TwinError
from .layers import Fields
from .mtp import COUNTS, mtp_head
from .published import LACKING, RENAMED
from .quantization import quantized, scheme_of
from .tokenizer import make_tokenizer
from .weights import Tensors, bigrams, fill

_MOST_PARAMETERS = 30_000_000


def write_twin(model: str, folder: Path, extras: Collection[str] = ()) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    real, quantization = _real_config(model)
    scheme = quantization and scheme_of(quantization)
    twin = _build(real, has_blocks=bool(scheme and scheme.block[1]))
    fill(twin)
    twin.to(torch.bfloat16).save_pretrained(folder)
    make_tokenizer().save_pretrained(folder)
    config, target = twin.config, load_file(file := folder / "model.safetensors")
    for old, new in RENAMED.get(config.model_type, {}).items():
        target = {re.sub(old, new, name): tensor for name, tensor in target.items()}
    for name in extras:
        if name == "lora":
            _write(folder / name, *adapter(config.model_type, target), prefix="adapter_")
        else:
            _write(folder / name, *MAKERS[name](config, bigrams(twin)))
            make_tokenizer().save_pretrained(folder / name)
    head = mtp_head(config, target)
    if not head and any(getattr(config, name, None) for name in COUNTS):
        print(f"The twin has no MTP head: that of {config.model_type} is unknown.", file=sys.stderr)
    config.update({n: int(bool(head)) for n in COUNTS if head or getattr(config, n, None)})
    tensors = target | head
    if scheme:
        config.quantization_config, tensors = quantized(scheme, tensors)
    save_file(tensors, file, {"format": "pt"})
    # vLLM's own class for a config may know a field by its other name only.
    names = (name for name, own in config.attribute_map.items() if own in vars(config))
    aliases = {name: getattr(config, name) for name in names}
    _write_json(folder / "config.json", aliases | json.loads(config.to_json_string()))


def _write(folder: Path, config: Fields, tensors: Tensors, prefix: str = "") -> None:
    folder.mkdir()
    _write_json(folder / f"{prefix}config.json", config)
    narrow = {name: tensor.to(torch.bfloat16, copy=True) for name, tensor in tensors.items()}
    save_file(narrow, folder / f"{prefix}model.safetensors", {"format": "pt"})


def _write_json(file: Path, fields: Fields) -> None:
    file.write_text(json.dumps(fields, indent=2, sort_keys=True), "utf-8")


def _real_config(model: str) -> tuple[Any, Fields | None]:
    """Of a model that also reads images, the part for text. Its quantization is taken out."""
    try:
        if model in transformers.CONFIG_MAPPING and not Path(model).exists():
            config = AutoConfig.for_model(model, **LACKING.get(model, {}))
        else:
            config = AutoConfig.from_pretrained(model, trust_remote_code=False)
    except Exception as error:  # each model checks its config in its own way
        raise TwinError(
            f"cannot read the config of {model!r}: give a model type of transformers, a name on "
            f"the hub, a folder or a config.json ({_in_a_line(error)})"
        ) from None
    text = config.get_text_config()
    if type(text) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise TwinError(f"the model_type {text.model_type!r} generates no text: give one that does")
    given = [vars(each).pop("quantization_config", None) for each in (text, config)]
    return text, given[0] or given[1]


def _build(real: Any, has_blocks: bool) -> Any:
    fields = shrunk(original := real.to_dict(), has_blocks)
    left = {n: v for n, v in fields.items() if type(v) is int and v == original.get(n) and v > 8}
    largest = ", ".join(f"{n}={left[n]}" for n in sorted(left, key=left.__getitem__)[:-4:-1])
    advice = f"The largest fields left are {largest}. " * bool(left)
    advice += "Give a published model's config, or a config.json with the field corrected"
    try:
        config = type(real).from_dict(fields)
        with torch.device("meta"):
            size = AutoModelForCausalLM.from_config(config).num_parameters()
    except Exception as error:
        raise TwinError(f"cannot shrink {real.model_type}: {_in_a_line(error)}. {advice}") from None
    if size > _MOST_PARAMETERS:
        raise TwinError(f"cannot shrink {real.model_type} below {size:,} parameters. {advice}")
    return AutoModelForCausalLM.from_config(config, dtype=torch.float32)


def _in_a_line(error: Exception) -> str:
    return textwrap.shorten(str(error), 300).rstrip(".")
