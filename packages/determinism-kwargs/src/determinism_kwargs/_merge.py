"""Join two sets of engine arguments without losing a value of either."""

from collections.abc import Mapping
from enum import Enum
from typing import Any, NamedTuple

from ._errors import ConflictError

# vLLM takes these either way, and refuses to be given both spellings.
NESTED_SPELLINGS = {
    "attention_backend": ("attention_config", "backend"),
    "enable_flashinfer_autotune": ("kernel_config", "enable_flashinfer_autotune"),
}


class Clash(NamedTuple):
    setting: str
    path: str
    given: Any
    wanted: Any


def merge_kwargs(
    given: Mapping[str, Any], wanted: Mapping[str, Any], reasons: Mapping[str, str]
) -> dict[str, Any]:
    merged, clashes = overlay(given, wanted)
    if clashes:
        lines = [
            f"  {c.path}: yours is {c.given!r}, the profile's is {c.wanted!r}. {reasons[c.setting]}"
            for c in clashes
        ]
        names = ", ".join(dict.fromkeys(repr(c.setting) for c in clashes))
        raise ConflictError(
            "Your engine arguments contradict the profile:\n"
            + "\n".join(lines)
            + f"\nRemove yours, or keep them with profile.without({names}).merge(...)."
        )
    return merged


def overlay(
    given: Mapping[str, Any], wanted: Mapping[str, Any]
) -> tuple[dict[str, Any], list[Clash]]:
    """Return `wanted` laid over `given`, and each value of `given` that it replaced."""
    merged = dict(given)
    clashes: list[Clash] = []

    def lay(setting: str, path: str, old: Any, new: Any) -> Any:
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            inner = {k: lay(setting, f"{path}.{k}", old.get(k), v) for k, v in new.items()}
            return {**old, **inner}
        # None asks vLLM to choose, so it contradicts nothing.
        if old is not None and plain(old) != plain(new):
            clashes.append(Clash(setting, path, old, new))
        return new

    for name, value in wanted.items():
        config, field = NESTED_SPELLINGS.get(name, ("", ""))
        nested = member(given.get(config), field)
        if nested is None:
            merged[name] = lay(name, name, given.get(name), value)
        elif isinstance(given[config], Mapping):
            merged[config] = lay(name, config, merged[config], {field: value})
        else:
            lay(name, f"{config}.{field}", nested, value)
    return merged, clashes


def member(config: Any, name: str) -> Any:
    """A field of one of vLLM's configs, which come as dictionaries or as objects."""
    return config.get(name) if isinstance(config, Mapping) else getattr(config, name, None)


def plain(value: Any) -> Any:
    """An enum's name, which is what vLLM takes in its place."""
    return value.name if isinstance(value, Enum) else value
