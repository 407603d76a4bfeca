"""Garbage collector settings for a run."""

import gc


def reduce_gc_frequency() -> None:
    """Raise the collection thresholds. Imports and results allocate many objects but few reference cycles."""
    gc.set_threshold(500_000, 20, 100)
