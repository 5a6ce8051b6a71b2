"""Plain data. Nothing here imports from the rest of the package."""
