"""References in torch for vLLM's compiled operations. A new one is one function."""
