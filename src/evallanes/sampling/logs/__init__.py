"""Parses interactions from logs: JSON, JSON Lines, tables and OpenTelemetry exports."""
