"""Renders a sampling evaluation for the terminal and HTML."""
