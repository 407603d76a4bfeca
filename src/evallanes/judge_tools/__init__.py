"""`evallanes judge`: judge requests outside a run."""
