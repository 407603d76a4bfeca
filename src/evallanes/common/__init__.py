"""Errors, text, money and file system helpers that every layer uses."""
