"""Timings of evallanes. `make bench` runs them."""
