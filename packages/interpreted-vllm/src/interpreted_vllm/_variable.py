"""The environment variable that asks for the interpreter, and its one special value."""

VARIABLE = "INTERPRETED_VLLM"
ANY_VERSION = "any-version"
