"""Writes the report directory."""
