"""Stored runs, verdicts, trends and merged shards."""
