"""Renders the report's HTML pages."""
