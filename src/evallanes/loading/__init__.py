"""Loads suites, scenarios and candidates from a project's files."""
