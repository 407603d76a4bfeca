"""Persistence: runs, attempts, stored replies and the cost ledger in SQLite, and `results.json`."""
