"""Run official vLLM as it runs on a given GPU, on a machine without one.

Use it as `interpreted-vllm run -- COMMAND`. Importing it changes nothing.
It is imported before pytest is, so: PYTEST_DONT_REWRITE
"""

from ._errors import UnsupportedError

__all__ = ["UnsupportedError"]
