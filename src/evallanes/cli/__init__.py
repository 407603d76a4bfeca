"""The `evallanes` command."""
