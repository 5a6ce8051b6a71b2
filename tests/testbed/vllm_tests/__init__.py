"""The `vllm-tests` session."""
