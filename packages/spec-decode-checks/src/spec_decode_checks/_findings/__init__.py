"""From two recordings to what went wrong: mismatches, as failures that a few causes explain."""
