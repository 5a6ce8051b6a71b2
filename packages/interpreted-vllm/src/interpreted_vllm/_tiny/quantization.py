"""FP8 weights, in the two formats in which they are published."""

import re
from typing import NamedTuple

import torch
from torch import Tensor

from .errors import TwinError
from .layers import Fields
from .weights import Tensors

_LARGEST = torch.finfo(torch.float8_e4m3fn).max
_LARGEST_ACTIVATION = 16.0
_THINNEST = 32  # a projection to one gate for each head is never quantized
_LINEAR = re.compile(r".*\blayers\.\d+\.(?!eh_proj)(.*(?:_proj\w*|\.w[123]))\.weight")
_EXCLUSIONS = ("modules_to_not_convert", "ignored_layers", "ignore")


class Scheme(NamedTuple):
    given: Fields
    block: tuple[int | None, int | None]  # the rows and columns that share a scale. None: all.
    scale_name: str
    is_static: bool  # in its activations
    exclusions_field: str


def scheme_of(given: Fields) -> Scheme:
    method, groups = given.get("quant_method"), [*given.get("config_groups", {}).values()]
    if method == "fp8":
        rows, columns = given.get("weight_block_size") or (None, None)
        scale, is_static = "weight_scale" + "_inv" * bool(rows), given.get("activation_scheme")
        return Scheme(given, (rows, columns), scale, is_static == "static", _EXCLUSIONS[0])
    if method == "compressed-tensors" and len(groups) == 1 and not given.get("kv_cache_scheme"):
        weights, inputs = (groups[0].get(part) or {} for part in ("weights", "input_activations"))
        blocks = {"tensor": (None, None), "channel": (1, None)}
        block = blocks.get(weights.get("strategy", "")) or weights.get("block_structure")
        if (weights.get("type"), weights.get("num_bits")) == ("float", 8) and block:
            is_static = not inputs.get("dynamic", True)
            return Scheme(given, (block[0], block[1]), "weight_scale", is_static, "ignore")
    raise TwinError(
        f"cannot shrink the field quantization_config, with quant_method {method!r}: give a model "
        "with FP8 weights alone, or the model's type for a twin without quantization"
    )


def quantized(scheme: Scheme, tensors: Tensors) -> tuple[Fields, Tensors]:
    """The quantization_config and the tensors. What the real model leaves out stays out."""
    excluded = [each for field in _EXCLUSIONS for each in scheme.given.get(field) or ()]
    written, kept = dict(tensors), {"lm_head"}
    for name, weight in tensors.items():
        module, found = name.removesuffix(".weight"), _LINEAR.fullmatch(name)
        if weight.dim() != 2 or module == name:
            continue
        is_thin = min(weight.shape) < _THINNEST
        if is_thin or not found or any(_names(each, module, found[1]) for each in excluded):
            kept.add(module)
            continue
        written[name], written[f"{module}.{scheme.scale_name}"] = _in_blocks(weight, *scheme.block)
        if scheme.is_static:
            written[f"{module}.input_scale"] = torch.tensor([_LARGEST_ACTIVATION / _LARGEST])
    config = {field: value for field, value in scheme.given.items() if field not in _EXCLUSIONS}
    return config | {scheme.exclusions_field: sorted(kept)}, written


def _names(exclusion: str, module: str, within_its_layer: str) -> bool:
    if exclusion.startswith("re:"):
        return bool(re.match(exclusion.removeprefix("re:"), module))
    return "visual" not in exclusion and exclusion.endswith(f".{within_its_layer}")


def _in_blocks(weight: Tensor, rows: int | None, columns: int | None) -> tuple[Tensor, Tensor]:
    height, width = rows or weight.shape[0], columns or weight.shape[1]
    largest = torch.nn.functional.max_pool2d(
        weight.float().abs()[None], (height, width), ceil_mode=True
    )[0]
    # Neighbours would have nearly one scale, and a wrong index into the scales would not show.
    scale = largest / _LARGEST * (1 + torch.arange(largest.numel()).view_as(largest) % 3)
    spread = scale.repeat_interleave(height, 0).repeat_interleave(width, 1)
    narrow = weight / spread[: weight.shape[0], : weight.shape[1]]
    return narrow.to(torch.float8_e4m3fn), scale if rows else scale.view(1)
