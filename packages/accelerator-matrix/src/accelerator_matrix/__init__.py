"""Lanes, process isolation and device sharing for pytest and nox."""
