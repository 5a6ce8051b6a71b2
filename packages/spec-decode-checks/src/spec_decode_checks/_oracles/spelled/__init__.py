"""Oracles for answers that are only text, with perhaps the logprobs of its pieces."""
