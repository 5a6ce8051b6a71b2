"""Driving the candidate, then the reference, and keeping what they answer."""
