"""Turns options and loaded suites into an immutable plan of trials."""
