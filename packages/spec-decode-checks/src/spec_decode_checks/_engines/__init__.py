"""Whatever talks to an engine. A new one is one module in `offline` or `servers`."""
