"""The reference's work where the answers are only text."""
