"""Say whether speculative decoding changed a model's output."""
