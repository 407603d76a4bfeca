"""Runs users' Python code in worker processes, which can be killed and whose output cannot reach a CI log."""
