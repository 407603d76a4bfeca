"""Size-limited readers of YAML, tables, templates and model text."""
