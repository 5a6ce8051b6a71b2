"""A LoRA adapter, as offline vLLM must be started for it."""

from pathlib import Path
from typing import Any

import msgspec

from .._model.errors import UsageError

_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)


class _Config(msgspec.Struct):
    r: int
    rank_pattern: dict[str, int] | None = None


def adapter_kwargs(folder: Path) -> dict[str, Any]:
    path = folder / "adapter_config.json"
    try:
        config = msgspec.json.decode(path.read_text("utf-8-sig"), type=_Config)
    except (OSError, UnicodeDecodeError, msgspec.DecodeError) as error:
        raise UsageError(
            f"cannot read {path} ({error}): give --lora the folder of a downloaded PEFT adapter"
        ) from None
    rank = max([config.r, *(config.rank_pattern or {}).values()])
    rank = next((n for n in _RANKS if n >= rank), rank)
    return {"enable_lora": True, "max_lora_rank": rank, "max_loras": 2}
