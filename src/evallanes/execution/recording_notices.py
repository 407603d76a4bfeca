"""A run's notices about recordings. CI logs show them, so they contain only names, counts and generic patterns."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from evallanes.common.text import format_count, format_truncated_list

_MAX_LISTED_NAMES = 5
_MAX_LISTED_HOSTS = 50


@dataclass(slots=True)
class RecordingNotices:
    """Collects what happened to a run's recordings, and formats it."""

    recorded_count: int = 0
    function_recording_count: int = 0
    new_response_counts: Counter[str] = field(default_factory=Counter)
    current_response_counts: Counter[str] = field(default_factory=Counter)
    """Both count the responses of judges and of simulated users, by label."""
    current_count: int = 0
    failing_current_count: int = 0
    updated_count: int = 0
    """The current recordings whose answers or outcome changed."""
    has_replaced: bool = False
    can_prune: bool = False
    unrecorded_indexes: set[int] = field(default_factory=set)
    directories: set[str] = field(default_factory=set)
    preserved_files: set[str] = field(default_factory=set)
    """Recordings that were not replaced, because the agent crashed or called nothing."""
    shadowed_scenarios: set[str] = field(default_factory=set)
    http_hosts: set[str] = field(default_factory=set)
    unreplayable_addresses: set[str] = field(default_factory=set)
    """This and `http_hosts` contain only names that may be shown."""
    uncommitted_settings: set[str] = field(default_factory=set)
    errors: set[str] = field(default_factory=set)
    _ignore_patterns: dict[str, dict[str, None]] = field(default_factory=dict)

    def count_recording(self, directory: str, *, is_scripted: bool) -> None:
        """Count a recording written to `directory`. With `is_scripted`, it contains only tool calls."""
        self.directories.add(f"{directory}/")
        if is_scripted:
            self.function_recording_count += 1
        else:
            self.recorded_count += 1

    def count_update(self, directory: str) -> None:
        """Count a current recording in `directory` that got other answers or another outcome."""
        self.directories.add(f"{directory}/")
        self.updated_count += 1

    def count_responses(self, label: str, directory: str, new_count: int, current_count: int) -> None:
        """Count under `label` the responses in a recording written to `directory`."""
        self.directories.add(f"{directory}/")
        self.new_response_counts[label] += new_count
        self.current_response_counts[label] += current_count

    def add_ignore_patterns(self, candidate_id: str, patterns: Iterable[str]) -> None:
        """Suggest `patterns` for the `recording.ignore` setting of `candidate_id`."""
        self._ignore_patterns.setdefault(candidate_id, {}).update(dict.fromkeys(patterns))

    def format_replay_notices(self) -> list[str]:
        """Return the notices of a run that only replays."""
        lines = [f"{error}." for error in sorted(self.errors)[:_MAX_LISTED_NAMES]]
        for candidate, patterns in self._ignore_patterns.items():
            pattern_list = ", ".join(f"'{pattern}'" for pattern in list(patterns)[:_MAX_LISTED_NAMES])
            lines += (
                f"The requests of '{candidate}' differ from their recordings only in values that look generated.",
                f"If its agent is unchanged, add this to the candidate: recording: {{ignore: [{pattern_list}]}}",
            )
        if self.can_prune:
            lines.append("Some recordings are obsolete. `evallanes prune --dry-run` lists them.")
        return lines

    def format_recording_notices(self) -> list[str]:
        """Return the notices of a run with --record."""
        counts = {
            "written": self.recorded_count + self.function_recording_count,
            "already current": self.current_count,
            "not written": len(self.unrecorded_indexes),
        }
        totals = "; ".join(f"{count:,} {label}" for label, count in counts.items() if count)
        lines = [f"Recordings: {totals or 'none written'}."]
        if self.updated_count:
            lines.append(f"Updated the answers or the outcome in {format_count(self.updated_count, 'recording')}.")
        for label in sorted(self.new_response_counts + self.current_response_counts):
            new_count, current_count = self.new_response_counts[label], self.current_response_counts[label]
            lines.append(f"{label}: {new_count:,} written; {current_count:,} already current.")
        if self.directories:
            lines.append(
                f"Recordings contain prompts and model output. Review, then commit: {_format_names(self.directories)}"
            )
        if self.has_replaced or self.updated_count:
            lines.append("`evallanes diff` shows how behavior changed.")
        if self.http_hosts:
            lines.append(
                f"Recorded HTTP requests to: {format_truncated_list(sorted(self.http_hosts), _MAX_LISTED_HOSTS)}"
            )
        if self.uncommitted_settings and self.directories:
            lines += (
                "Without your .env, as in CI, a replay takes settings from .env.example.",
                "If the agent needs these, add them there, with dummy values for any secrets: "
                + _format_names(self.uncommitted_settings),
            )
        if self.unreplayable_addresses:
            lines += (
                f"Connections that are not replayable: {_format_names(self.unreplayable_addresses)}",
                "Offline runs block them. Add them to the candidate's allow_hosts, or use them in @recorded functions.",
            )
        if self.failing_current_count:
            lines.append("A current recording is kept even if its checks fail. To get new replies, delete its file.")
        if self.preserved_files:
            lines += (
                f"Not replaced, because the agent crashed or made no call: {_format_names(self.preserved_files)}",
                "If that is the agent's intended behavior, delete the file and record again.",
            )
        if self.shadowed_scenarios:
            kinds = "HTTP requests and function calls" if self.http_hosts else "function calls"
            suffix = f", and only {kinds} were recorded" if self.function_recording_count else ""
            lines += (
                f"A script shadows the recording of {_format_names(self.shadowed_scenarios)}.",
                f"The model was not called there{suffix}. To record its replies, remove the script.",
            )
        return lines + self.format_replay_notices()


def _format_names(names: set[str]) -> str:
    return format_truncated_list(sorted(names), _MAX_LISTED_NAMES)
