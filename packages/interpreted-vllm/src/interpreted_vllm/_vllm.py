"""The patches of vLLM's own Python. Each is a place where a bug can pass, so the README lists it."""

from typing import Any


def keep_engines_eager(module: Any) -> None:
    """Each of an engine's graphs would hold all its intermediate tensors, in the host's memory."""
    finish = module.VllmConfig.__post_init__

    def without_graphs(config: Any) -> None:
        config.compilation_config.cudagraph_mode = module.CUDAGraphMode.NONE
        finish(config)

    module.VllmConfig.__post_init__ = without_graphs
