"""`PlanBuilder` enforces the order of its steps and never mutates a built plan."""

import pytest

from evallanes.common.errors import DiagnosticCollector
from evallanes.config.project import Project
from evallanes.planning.builder import PlanBuilder


@pytest.fixture
def builder(project):
    """Yield a builder that has loaded a suite of four trials."""
    suite_path = project.write_suite(project.write_dataset(4) | {"script": [{"say": "ok"}]})
    instance = PlanBuilder.from_flags(Project(project.root), {}, DiagnosticCollector())
    with instance.draft:
        yield instance.load_suites([suite_path])


def test_build_before_select_trials_raises(builder):
    with pytest.raises(RuntimeError, match="build requires stage SELECTED or SHARDED; the stage is LOADED"):
        builder.build()


def test_narrow_after_take_shard_raises(builder):
    builder.select_trials().take_shard()
    with pytest.raises(RuntimeError, match="narrow requires stage SELECTED; the stage is SHARDED"):
        builder.narrow([0])


def test_derived_plan_does_not_mutate_original(builder):
    plan = builder.select_trials().build()
    derived_plan = PlanBuilder.from_plan(plan).narrow([1, 3]).skip_trials([3]).build()
    assert [(trial.position, trial.is_skipped) for trial in derived_plan.iter_trials()] == [(1, False), (3, True)]
    assert [trial.position for trial in plan.iter_trials()] == [0, 1, 2, 3]
    assert not plan.skipped_positions
