"""Prompt files as people save them. Each format gives records, and a record gives a prompt."""
