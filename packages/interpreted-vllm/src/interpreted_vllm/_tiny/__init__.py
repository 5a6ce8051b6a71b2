"""Small twins of real models, made from their configs alone. It knows transformers, and no vLLM."""
