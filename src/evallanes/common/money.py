"""Money as integer picodollars, which represent every published token price exactly."""

import math
from collections.abc import Iterable
from decimal import Decimal

PICO_PER_USD = 10**12


def to_pico(usd: float | Decimal) -> int:
    """Convert `usd` to picodollars."""
    return int(Decimal(str(usd)) * PICO_PER_USD)


def to_usd(pico: int) -> float:
    """Convert `pico` picodollars to US dollars."""
    return pico / PICO_PER_USD


def sum_if_known(amounts: Iterable[float | None]) -> float | None:
    """Return the sum of `amounts`, or None if any is None: an unknown amount never counts as 0."""
    values = list(amounts)
    return None if None in values else math.fsum(filter(None, values))
