"""How a process learns that it is to run interpreted.

vLLM imports this module before it has a platform, and Python before it has run a line of the
program, so it imports nothing heavy.
"""

import os
from types import ModuleType

from ._variable import VARIABLE

_PLATFORM = "interpreted_vllm._vllm.platform.InterpretedPlatform"


def platform_plugin() -> str | None:
    """The entry point in `vllm.platform_plugins`."""
    return _PLATFORM if os.environ.get(VARIABLE) else None


def watch_imports() -> None:
    """Called by interpreted_vllm.pth, in each process of a command that asked for it."""
    import wrapt

    wrapt.register_post_import_hook("interpreted_vllm._activation:prepare_triton", "triton")
    wrapt.register_post_import_hook(_insist_on_the_platform, "vllm.platforms")


def prepare_triton(triton: ModuleType) -> None:
    from ._versions import require_triton

    require_triton(triton.__version__)
    from ._triton import backend, plain

    backend.install()
    if triton.knobs.runtime.interpret:
        plain.install()


def _insist_on_the_platform(platforms: ModuleType) -> None:
    """VLLM_PLUGINS, VLLM_TARGET_DEVICE or a hidden entry point would make vLLM skip the plugin."""
    vars(platforms)["resolve_current_platform_cls_qualname"] = lambda: _PLATFORM
