"""The source that scripts are put together from, beside each engine's own `script.py`."""
