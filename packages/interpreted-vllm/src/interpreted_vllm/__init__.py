"""Run official vLLM's GPU model runner on a machine without a GPU.

Use it as `interpreted-vllm run -- COMMAND`. Importing it changes nothing.
"""

from ._errors import UnsupportedError

__all__ = ["UnsupportedError"]
