"""Comparison of sequences."""

from collections.abc import Iterable
from itertools import takewhile
from operator import eq


def count_common_prefix(first: Iterable[object], second: Iterable[object]) -> int:
    """Return the number of leading items that are equal in `first` and `second`."""
    return sum(takewhile(bool, map(eq, first, second, strict=False)))
