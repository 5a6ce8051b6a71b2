"""Shrinking what a run found, and looking for more."""
