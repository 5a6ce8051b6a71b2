"""Fake and hide entry points for a whole process tree."""
