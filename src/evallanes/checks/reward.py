"""The `reward` check: runs a Harbor task's verifier and reads the reward that it writes."""

import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from evallanes.checks.base import CheckContext, CheckOutcome, Evidence, GraderError, Missed, Scored, WorkspaceCheck
from evallanes.checks.workspace import check_command_limits
from evallanes.common.errors import InvalidSettingError
from evallanes.config.harbor import TaskScenario
from evallanes.results.check_failures import CheckFailureCode
from evallanes.sandbox import FileTooLargeError, Sandbox

_VERIFIER_LOG_DIRECTORY = "/logs/verifier"
_MAX_REWARD_BYTES = 65536
_UNNAMED_REWARD = "*"


def _wrap_in_mapping(value: Any) -> Any:
    return value if isinstance(value, dict) else {_UNNAMED_REWARD: value}


class Reward(WorkspaceCheck):
    """The task's verifier gives at least this reward, or at least each of these named rewards."""

    is_first_field_mapping = True

    at_least: Annotated[
        dict[str, float], Field(min_length=1), BeforeValidator(_wrap_in_mapping, dict[str, float] | float)
    ]

    def prepare(self, context: CheckContext) -> Sequence[Path]:
        if not isinstance(context.scenario, TaskScenario):
            raise InvalidSettingError(
                "'reward' needs a Harbor task", "Add 'task' to the scenario, or use the 'command' check."
            )
        return ()

    async def grade(self, evidence: Evidence) -> CheckOutcome:
        task, sandbox = evidence.context.scenario, await evidence.open_sandbox()
        assert isinstance(task, TaskScenario)
        verifier = task.task_file.verifier
        # Clear these directories, so that files left by the agent are not taken for the verifier's.
        await sandbox.install(
            task.task_folder / "tests",
            "/tests",
            executable_name="test.sh",
            directories_to_empty=[_VERIFIER_LOG_DIRECTORY],
        )
        result = await sandbox.run(
            ["bash", "-c", "/tests/test.sh"],
            env=task.expand_variables(verifier.env, os.environ),
            user=verifier.user or sandbox.image_user,
            timeout=verifier.timeout_sec,
        )
        if failure := check_command_limits(result, verifier.timeout_sec, "a reward"):
            return failure
        try:
            comparisons = self._pair_with_minimums(await _read_rewards(sandbox))
        except (ValueError, OverflowError, FileTooLargeError) as error:
            raise GraderError(f"{error}; tests/test.sh {result.summary}") from None
        for name, reward, minimum in comparisons:
            if reward < minimum:
                actual = result.output_tail or f"{reward:g}"
                failure = Missed(CheckFailureCode.LOW_REWARD, (reward, minimum), f"{name} {minimum:g}", actual)
                break
        rewards = [reward for _, reward, _ in comparisons]
        return Scored(fmean(rewards), failure) if all(0 <= reward <= 1 for reward in rewards) else failure

    def _pair_with_minimums(self, rewards: dict[str, float]) -> list[tuple[str, float, float]]:
        """Return (name, actual, minimum) tuples. An unnamed minimum applies to `reward` if present, else to all."""
        minimums = dict(self.at_least)
        if (default_minimum := minimums.pop(_UNNAMED_REWARD, None)) is not None:
            minimums = dict.fromkeys(["reward"] if "reward" in rewards else rewards, default_minimum) | minimums
        if missing_names := minimums.keys() - rewards.keys():
            raise ValueError(f"the verifier gave no reward called {', '.join(sorted(missing_names))}")
        return [(name, rewards[name], minimum) for name, minimum in minimums.items()]


async def _read_rewards(sandbox: Sandbox) -> dict[str, float]:
    if (data := await sandbox.read(f"{_VERIFIER_LOG_DIRECTORY}/reward.json", max_bytes=_MAX_REWARD_BYTES)) is not None:
        rewards = json.loads(data)
    elif (data := await sandbox.read(f"{_VERIFIER_LOG_DIRECTORY}/reward.txt", max_bytes=_MAX_REWARD_BYTES)) is not None:
        rewards = {"reward": float(data)}
    else:
        raise ValueError("the verifier wrote no reward file")
    values = rewards.values() if isinstance(rewards, dict) else ()
    if not values or not all(type(value) in (int, float) and math.isfinite(value) for value in values):
        raise ValueError("the reward is not one or more finite numbers")
    return dict(rewards)
