"""Adapters that drive real engines. Each imports its engine only when it is built."""
