"""The first seeds of each fuzz target. `python -m bench.fuzz` runs thousands."""

import pytest
from limits.fuzzing.campaign import TARGETS, run_target

SEED_COUNTS = {"promptfoo_config": 2, "sniffing": 200, "traceback": 200}
DEFAULT_SEED_COUNT = 12


@pytest.mark.parametrize("name", TARGETS)
def test_fuzz_target_has_no_failure(name):
    assert run_target(name, range(SEED_COUNTS.get(name, DEFAULT_SEED_COUNT))) == {}
