"""Each folder is one `--engine`."""
