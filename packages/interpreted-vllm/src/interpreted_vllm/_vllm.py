"""The patches of vLLM's own Python. A bug can pass at each, so the README lists them."""

import os
from typing import Any

# vLLM's own way to piecewise graphs without torch.compile.
_BREAKABLE = "VLLM_USE_BREAKABLE_CUDAGRAPH"


def keep_engines_uncompiled(module: Any) -> None:
    """torch.compile cannot trace the device. A config without a model is a test's, and stays."""
    finish = module.VllmConfig.__post_init__

    def uncompiled(config: Any) -> None:
        if config.model_config is None:
            finish(config)
            return
        config.compilation_config.mode = module.CompilationMode.NONE
        is_ours = _BREAKABLE not in os.environ
        os.environ.setdefault(_BREAKABLE, "1")
        try:
            finish(config)
        finally:
            # Older releases read the variable later too.
            if is_ours and hasattr(config.compilation_config, "use_breakable_cudagraph"):
                del os.environ[_BREAKABLE]

    module.VllmConfig.__post_init__ = uncompiled
