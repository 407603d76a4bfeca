"""Renders an experiment for the terminal, Markdown and HTML."""
