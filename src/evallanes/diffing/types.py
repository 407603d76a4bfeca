"""The result of a comparison. Field names are the keys of `evallanes diff --json`."""

from typing import Literal

from msgspec import Struct, field

CallKind = Literal["tool", "mcp", "function", "http"]
CALL_KINDS = ("tool", "mcp", "function", "http")
PromptPart = Literal["model", "parameters", "system prompt", "tool definition", "user message"]


class Segment(Struct, frozen=True):
    """A run of words in a word diff."""

    operation: Literal["equal", "removed", "added"]
    text: str


WordDiff = tuple[Segment, ...]


class TrialKey(Struct, frozen=True, order=True):
    """Identifies the recording files of one trial."""

    suite: str
    scenario: str
    row: str
    """Empty without a dataset."""
    candidate: str
    repeat: int
    is_scripted: bool

    @property
    def case(self) -> tuple[str, str, str]:
        """The unit that is counted as a scenario: all candidates and repeats of one scenario or dataset row."""
        return self.suite, self.scenario, self.row


class Totals(Struct):
    """The agent's usage in some trials. Judges and simulated users are excluded."""

    turns: int = 0
    model_calls: int = 0
    tokens: int = 0
    cost_usd: float | None = 0.0
    """None if a call has no price."""

    def add(self, other: Totals) -> None:
        """Add `other` in place."""
        self.turns += other.turns
        self.model_calls += other.model_calls
        self.tokens += other.tokens
        self.cost_usd = None if self.cost_usd is None or other.cost_usd is None else self.cost_usd + other.cost_usd


class ArgumentChange(Struct, frozen=True, omit_defaults=True):
    """The values of the argument at the dotted `path`, as JSON text. An absent value is empty."""

    path: str
    old: str = ""
    new: str = ""
    words: WordDiff = ()
    """Only for long texts."""


class Change(Struct, frozen=True, omit_defaults=True):
    """One difference in a trial's behavior."""

    kind: CallKind | Literal["order", "user", "answer", "verdict", "outcome", "turns", "model_calls"]
    action: Literal["added", "removed", "changed", "reordered"]
    name: str = ""
    """What was called, the verdict's rubric, or the turn of a conversation."""
    old: str = ""
    new: str = ""
    """This and `old` are the arguments of an added or removed call, or the value that changed."""
    is_on_both_sides: bool = False
    """For an added or removed call: whether both recordings have a call to `name`."""
    arguments: tuple[ArgumentChange, ...] = ()
    words: WordDiff = ()
    reason: str = ""
    """The judge's reason for its new verdict."""


class PromptEdit(Struct, frozen=True):
    """The difference in one part of a trial's requests. `name` is that of a tool or a parameter."""

    part: PromptPart
    name: str
    words: WordDiff


class TrialDiff(Struct):
    """The comparison of a trial that is recorded on both sides."""

    key: TrialKey
    changes: list[Change]
    old: Totals
    new: Totals


class PromptChange(Struct):
    """An edit that `scenario_count` scenarios share. `words` shows it in the first of them."""

    part: PromptPart
    name: str
    scenario_count: int
    words: WordDiff
    variants: list[str] = field(default_factory=list)
    """If the edit contains a template's variable, its text in other scenarios."""


class Group(Struct):
    """The trials whose behavior changed in the same way, which `title` describes."""

    title: str
    scenario_count: int
    trials: list[TrialDiff]

    @property
    def is_regression(self) -> bool:
        """Whether the trials passed before and fail now."""
        return any(change.kind == "outcome" and change.new == "fail" for change in self.trials[0].changes)


class UnreadableRecording(Struct):
    """A trial that was not compared. `message` names a file and quotes none of its content."""

    key: TrialKey
    side: Literal["old", "new"]
    message: str


class BehaviorDiff(Struct):
    """The recordings at `commit`, which `ref` names, compared with those in the working tree."""

    ref: str
    commit: str
    scenario_count: int
    """Of the scenarios that were compared, as are `changed_count`, `unchanged_count`, `old` and `new`."""
    changed_count: int
    unchanged_count: int
    old_prompt_count: int
    """Of the scenarios with an unmodified recording whose model, `params` or system prompt was replaced in others."""
    old: Totals
    new: Totals
    prompt_changes: list[PromptChange]
    groups: list[Group]
    added: list[TrialKey]
    removed: list[TrialKey]
    unreadable: list[UnreadableRecording]

    @property
    def has_differences(self) -> bool:
        """Whether there is anything to review."""
        has_changes = self.prompt_changes or self.groups or self.added or self.removed or self.unreadable
        return bool(has_changes) or self.old != self.new
