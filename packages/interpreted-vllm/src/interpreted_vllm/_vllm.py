"""The patches of vLLM's own Python. A bug can pass at each, so the README lists them."""

from typing import Any


def keep_engines_eager(module: Any) -> None:
    """torch.compile cannot trace the device, and each graph would hold all its intermediates."""
    finish = module.VllmConfig.__post_init__

    def eagerly(config: Any) -> None:
        if config.model_config is not None:
            config.compilation_config.mode = module.CompilationMode.NONE
            config.compilation_config.cudagraph_mode = module.CUDAGraphMode.NONE
        finish(config)

    module.VllmConfig.__post_init__ = eagerly
