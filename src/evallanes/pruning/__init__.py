"""Finds the data that `evallanes prune` deletes."""
