"""Trial indexes for the additional repeats of `--repeats auto` and of rechecks."""

from dataclasses import fields
from typing import Self

from evallanes.planning.plan import Plan, Trial


class RecheckPlan(Plan):
    """A plan in which additional repeat N of a trial is at its first repeat's index plus N times the plan's length.

    An index thus depends only on the design, so a resumed experiment finds its additional trials in the store.
    """

    __slots__ = ()

    @classmethod
    def from_plan(cls, plan: Plan) -> Self:
        """Return a copy of `plan` that also has additional repeats."""
        return cls(**{field.name: getattr(plan, field.name) for field in fields(plan)})

    def get_additional_indexes(self, task_start: int, additional_repeat: int) -> range:
        """Return the indexes of the baseline's and the challenger's trial. `additional_repeat` starts at 1."""
        start = task_start + additional_repeat * self.groups[-1].end
        return range(start, start + 2)

    def get_trial(self, position: int) -> Trial:
        additional_repeat, initial_index = divmod(position, self.groups[-1].end)
        trial = super().get_trial(initial_index)
        if additional_repeat:
            trial.position, trial.repeat = position, trial.group.repeats + additional_repeat
        return trial
