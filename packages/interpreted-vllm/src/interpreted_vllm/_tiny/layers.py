"""Cut a config down to its first layers, up to where every kind of them has come."""

from typing import Any

from .errors import TwinError

Fields = dict[str, Any]

_COUNTS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
_LISTS_OF_LAYERS = ("full_attn_idxs", "attn_layer_indices", "moe_layers", "mlp_only_layers")
_FIRST_OF_A_KIND = ("first_k_dense_replace", "num_dense_layers", "attn_layer_offset")
# A looped model's stretches. Their sum is its number of layers.
_STRETCHES = ("n_input_layers", "n_recurrent_layers", "n_output_layers")


def is_size(value: object) -> bool:
    return type(value) is int and value > 0


def first_layers(real: Fields) -> Fields:
    if is_size(real.get("num_layers_per_stack")):  # each is run several times
        passes = real["num_hidden_layers"] // real["num_layers_per_stack"]
        return {"num_layers_per_stack": 1, "num_hidden_layers": passes}
    name = next((name for name in _COUNTS if is_size(real.get(name))), None)
    lengths = [len(real[each]) for each in ("layer_types", "layers_block_type") if real.get(each)]
    if not (count := real[name] if name else next(iter(lengths), 0)):
        raise TwinError("cannot tell the number of layers: the config has no num_hidden_layers")
    numbered = {n: real[n] for n in _LISTS_OF_LAYERS if real.get(n)}
    by_layer = {
        field: values
        for field, values in real.items()
        if isinstance(values, list) and len(values) == count > 2 and field not in numbered
    }
    firsts = [first for values in by_layer.values() for first in _firsts(values)]
    firsts += [*map(min, numbered.values()), *(real.get(n) or 0 for n in _FIRST_OF_A_KIND)]
    kept = min(max(1, *firsts) + 1, count)
    twin: Fields = {}
    if real.get("num_kv_shared_layers"):  # each needs an earlier layer of its kind
        twin["num_kv_shared_layers"] = period = max(_firsts(real["layer_types"])) + 1
        kept = 2 * period
    if real.keys() >= set(_STRETCHES):
        kept += kept % 2  # attention and MLP each count as a layer
        twin |= zip(_STRETCHES, (2, kept - 4, 2), strict=True)
    if layers := real.get("per_layer_config"):
        twin["per_layer_config"] = {n: layer for n, layer in layers.items() if int(n) < kept}
    if linear := real.get("linear_attn_config"):  # its layers are counted from 1
        lists = {field: value for field, value in linear.items() if field.endswith("_layers")}
        cut = {field: [n for n in numbers if n <= kept] for field, numbers in lists.items()}
        twin["linear_attn_config"] = linear | cut
    return {
        **twin,
        **({name: kept} if name else {}),
        **{field: values[:kept] for field, values in by_layer.items()},
        **{field: [n for n in numbers if n < kept] for field, numbers in numbered.items()},
    }


def _firsts(values: list[object]) -> list[int]:
    return [values.index(value) for value in values]
