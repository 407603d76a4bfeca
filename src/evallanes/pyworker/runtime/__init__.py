"""Runs in the user's interpreter, so it uses only the standard library of Python 3.9."""
