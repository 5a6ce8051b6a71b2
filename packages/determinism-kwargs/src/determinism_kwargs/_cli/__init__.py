"""The `determinism-kwargs` command."""
