"""Translates promptfoo's assertions to checks."""
