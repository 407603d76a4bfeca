"""Computes the worst-case cost of a request: its media, its server-side history and its provider-side tools."""
