"""`evallanes check`: validates a project without running its trials."""
