"""Two versions of vLLM's source as the two sides: what differs, and whether it ran."""
