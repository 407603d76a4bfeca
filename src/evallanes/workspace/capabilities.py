"""A worker's approved capabilities as the server sees them: names, digests, numbers and publishable errors."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

WorkspaceLane = Literal["live", "deterministic", "chaos"]
ProfileState = Literal["ready", "changed", "broken"]
"""`changed`: edited since its approval. `broken`: its files have errors, which `evallanes check` lists."""
Label = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f]+$")]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Usd = Annotated[float, Field(ge=0, le=1e15)]
MAX_PROBLEM_CHARACTERS = 2000
_ProblemText = Annotated[str, Field(max_length=MAX_PROBLEM_CHARACTERS)]


class Message(BaseModel):
    """Base class of the data exchanged by browsers, the server and workers. Each side validates what it reads."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Problem(Message):
    """An input error on a worker, without its private detail."""

    location: _ProblemText
    message: _ProblemText
    hint: _ProblemText

    def __str__(self) -> str:
        return f"{self.location}: {self.message}. {self.hint}"


class Profile(Message):
    """An approved suite, candidate, log or judge."""

    name: Label
    state: ProfileState
    digest: Digest | None
    agent: Label | None = None
    model: Label | None = None
    problem: Problem | None = None
    """The first error of a broken log, which `evallanes check` does not read."""


class Cell(Message):
    """One repeat of a suite by a candidate in one lane."""

    lane: WorkspaceLane
    suite: Label
    candidate: Label
    digest: Digest
    trials: Count
    worst_case_usd: Usd | None
    """None if only the cap bounds the cost."""
    is_metered: bool
    obstacle: Literal["credentials", "set-up"] | None


class WorkerCapabilities(Message):
    """What a worker may run, and its limits."""

    candidates: list[Profile] = []
    suites: list[Profile] = []
    logs: list[Profile] = []
    judge: Profile | None = None
    """The model that scores a sampling's judged criteria."""
    cells: list[Cell] = []
    max_repeats: Count = 0
    max_cost_usd: Usd = 0
    """The limit per evaluation. 0 if the live lane, which sets it, has an error."""
    lane_problems: dict[WorkspaceLane, Problem] = {}
    """The first error in each lane's settings. With one in the live lane, every profile is broken."""

    def describe_obstacles(self) -> dict[str, str]:
        """Return why each candidate that cannot run in some lane cannot, by name."""
        descriptions: dict[str, str] = {}
        for cell in self.cells:
            if cell.obstacle and cell.lane not in self.lane_problems:
                cause = "no API key" if cell.obstacle == "credentials" else f"run `evallanes check --lane {cell.lane}`"
                descriptions.setdefault(cell.candidate, f"not ready for the {cell.lane} lane: {cause}")
        return descriptions
