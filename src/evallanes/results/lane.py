"""The lane of a run, which determines where model replies come from and how failures are scored."""

from enum import StrEnum


class LaneName(StrEnum):
    """The three lanes. Use the properties instead of comparing members."""

    DETERMINISTIC = "deterministic"
    LIVE = "live"
    CHAOS = "chaos"

    @property
    def is_live(self) -> bool:
        """Whether replies come from the provider. Otherwise they come from scripts and recordings."""
        return self is LaneName.LIVE

    @property
    def injects_faults(self) -> bool:
        """Whether each trial runs under an injected fault."""
        return self is LaneName.CHAOS

    @property
    def requires_every_pass(self) -> bool:
        """Whether a single FAIL or INFRA trial fails the run. The live lane gates on its pass rate instead."""
        return self is not LaneName.LIVE
