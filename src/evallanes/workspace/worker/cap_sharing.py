"""Divides an evaluation's cap among children that run sequentially."""

from collections.abc import Sequence

from evallanes.common.money import to_pico, to_usd

_PICODOLLARS_PER_MICRODOLLAR = 10**6
"""Shares are whole microdollars, which survive a round trip through a float."""


def compute_cap_share(cap_usd: float, spent_usd: Sequence[float], later_worst_cases: Sequence[float | None]) -> float:
    """Return the next child's cap: `cap_usd` minus `spent_usd` and a reserve for each later child.

    A reserve is an equal share, or the child's entry in `later_worst_cases` if that is smaller.
    """
    remaining = max(0, to_pico(cap_usd) - sum(map(to_pico, spent_usd)))
    equal_share = remaining // (len(later_worst_cases) + 1)
    # Even a child that costs nothing needs a cap above zero.
    reserved = [
        equal_share if worst_case is None else min(equal_share, to_pico(worst_case) + 2 * _PICODOLLARS_PER_MICRODOLLAR)
        for worst_case in later_worst_cases
    ]
    return to_usd((remaining - sum(reserved)) // _PICODOLLARS_PER_MICRODOLLAR * _PICODOLLARS_PER_MICRODOLLAR)
