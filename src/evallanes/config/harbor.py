"""The supported settings of a Harbor task's task.toml, and the scenario that is built from them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from evallanes.config.base import Settings, Text, create_validation_error
from evallanes.config.suite import Scenario

VARIABLE_PATTERN = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
"""`${NAME}` or `${NAME:-default}`. As in Harbor, it is expanded only if it is the entire value."""
_CANARY = re.compile(r"(<!--.*canary.*-->|#.*canary.*)", re.IGNORECASE)
_MEBIBYTES_PER_UNIT = {"G": 1024, "M": 1, "K": 1 / 1024}

NetworkMode = Literal["public", "no-network", "allowlist"]
Seconds = Annotated[float, Field(gt=0)]


def strip_canary(instruction: str) -> str:
    """Return `instruction` without its leading canary comments and blank lines."""
    lines = instruction.split("\n")
    while lines and _CANARY.fullmatch(lines[0].strip()):
        del lines[0]
    while lines and not lines[0].strip():
        del lines[0]
    return "\n".join(lines)


def _parse_mebibytes(size: Any) -> int:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) *([GMK])", str(size).strip().upper())):
        raise create_validation_error("is not a size", "Write a size such as 2G or 512M.")
    return int(float(match[1]) * _MEBIBYTES_PER_UNIT[match[2]])


Size = Annotated[int, BeforeValidator(_parse_mebibytes)]


class NetworkTable(Settings):
    """The network keys that several tables of task.toml share."""

    network_mode: NetworkMode | None = None
    allowed_hosts: list[str] | None = None


class AgentTable(NetworkTable):
    """The `[agent]` table."""

    timeout_sec: Seconds | None = None
    user: Text | None = None


class VerifierTable(NetworkTable):
    """The `[verifier]` table."""

    timeout_sec: Seconds = 600
    user: Text | None = None
    env: dict[str, Text] = {}


class SolutionTable(Settings):
    """The `[solution]` table."""

    env: dict[str, Text] = {}


class EnvironmentTable(NetworkTable):
    """The `[environment]` table."""

    build_timeout_sec: Seconds = 600
    docker_image: str | None = None
    cpus: float | None = Field(None, gt=0)
    memory_mb: int | None = Field(None, gt=0)
    memory: Size | None = None
    storage_mb: int | None = None
    storage: Size | None = None
    workdir: str | None = Field(None, pattern="^/")
    env: dict[str, Text] = {}
    allow_internet: bool = True


class TaskFile(Settings):
    """The contents of task.toml."""

    schema_version: Text = ""
    version: Text = ""
    source: str | None = None
    task: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    artifacts: list[Any] = []
    multi_step_reward_strategy: str | None = None
    agent: AgentTable = Field(default_factory=AgentTable)
    verifier: VerifierTable = Field(default_factory=VerifierTable)
    solution: SolutionTable = Field(default_factory=SolutionTable)
    environment: EnvironmentTable = Field(default_factory=lambda: EnvironmentTable.model_validate({}))

    def get_allowed_hosts(self, phase: NetworkTable) -> Literal["all"] | list[str]:
        """Return the hosts that `phase`, the agent's or the verifier's table, requests access to."""
        table = phase if phase.network_mode else self.environment
        mode = table.network_mode or ("public" if self.environment.allow_internet else "no-network")
        if mode == "public":
            return "all"
        return (table.allowed_hosts or []) if mode == "allowlist" else []

    def list_host_variables(self) -> list[tuple[str, str | None]]:
        """Return the name and default of each host environment variable that the task reads."""
        values = (value for table in (self.environment, self.verifier, self.solution) for value in table.env.values())
        return [(match[1], match[2]) for match in map(VARIABLE_PATTERN.fullmatch, values) if match]


class TaskScenario(Scenario):
    """A scenario that the loader builds from a `task` key. Users never write one."""

    task_folder: Path
    task_file: TaskFile

    def expand_variables(self, env: Mapping[str, str], host_env: Mapping[str, str]) -> dict[str, str]:
        """Expand the values of `env` from `host_env`. A variable that is not listed in `task_env` counts as unset."""
        allowed_env = {name: host_env[name] for name in self.task_env if name in host_env}
        return {
            name: allowed_env.get(match[1], match[2] or "") if (match := VARIABLE_PATTERN.fullmatch(value)) else value
            for name, value in env.items()
        }
