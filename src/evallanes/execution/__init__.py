"""Runs a plan: scheduling, attempts, conversations and grading."""
