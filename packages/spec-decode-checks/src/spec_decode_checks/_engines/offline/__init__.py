"""Each public module is one `--engine`, and names its class `ENGINE`."""
