"""The `spec-decode-checks` command."""
