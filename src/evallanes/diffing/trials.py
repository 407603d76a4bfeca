"""Compares the recording files of one trial."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from typing import Literal

from msgspec import Struct, field

from evallanes.common.json_codec import encode_json
from evallanes.diffing.behavior import Behavior, list_model_replies, read_behavior
from evallanes.diffing.calls import compare_calls
from evallanes.diffing.normalization import Edits, Origin, TextComparer
from evallanes.diffing.prompts import compare_prompts, list_tool_names
from evallanes.diffing.snapshots import Snapshot
from evallanes.diffing.types import Change, PromptEdit, TrialDiff, TrialKey, UnreadableRecording
from evallanes.gateway.protocols.types import MALFORMED_ERRORS, InBandError
from evallanes.gateway.types import TrialError
from evallanes.recording.types import Recording
lazy from evallanes.diffing.verdicts import compare_verdicts
lazy from evallanes.judge.user_prompt import parse_user_reply


class TrialFiles(Struct):
    """The names of a trial's files, by kind: "calls", "judge" and "user". Either side may lack any of them."""

    key: TrialKey
    names: dict[str, str]
    ignore_patterns: tuple[str, ...] = ()


class Comparison(Struct):
    """The result for one trial."""

    diff: TrialDiff
    prompt_edits: list[PromptEdit] = field(default_factory=list)
    unknown_tools: set[str] = field(default_factory=set)
    """The names in `diff` that the model called although no request offered them. They are model text."""
    prompt_hash: int | None = None
    """Identifies the candidate, its settings and its system prompt on the old side."""
    is_identical: bool = False
    """Whether the files are byte for byte the same on both sides."""
    has_new_prompt: bool = False
    """Whether what `prompt_hash` identifies was edited."""


class _UnreadableError(Exception):
    def __init__(self, side: Literal["old", "new"], message: str) -> None:
        super().__init__(message)
        self.side: Literal["old", "new"] = side


class _Side:
    """The decoded files of a trial in `snapshot`. Raises `_UnreadableError`."""

    def __init__(self, files: TrialFiles, snapshot: Snapshot, side: Literal["old", "new"]) -> None:
        try:
            self.recordings = {
                kind: snapshot.decode_recording(name) for kind, name in files.names.items() if name in snapshot.names
            }
            self.behavior = read_behavior(self.recordings.get("calls") or Recording({}))
        except TrialError as error:
            raise _UnreadableError(side, error.detail) from None
        except (*MALFORMED_ERRORS, InBandError, RecursionError):
            raise _UnreadableError(side, f"{files.names['calls']} is corrupted") from None
        recording, prompts = self.behavior.recording, self.behavior.prompts
        self.origin = Origin(recording.clock, partial(snapshot.contains_text, files.names.get("calls", "")))
        self.prompt_hash = hash(encode_json([files.key.candidate, recording.setup, prompts and prompts[0].prefix]))


def compare_trial(
    files: TrialFiles, old_snapshot: Snapshot, new_snapshot: Snapshot, literal_edits: set[Edits]
) -> Comparison | UnreadableRecording:
    """Compare the loaded `files` in the two snapshots. `literal_edits` is the cache of `TextComparer`."""
    try:
        new = _Side(files, new_snapshot, "new")
        if all(old_snapshot.contents.get(name) == new_snapshot.contents.get(name) for name in files.names.values()):
            diff = TrialDiff(files.key, [], new.behavior.totals, new.behavior.totals)
            return Comparison(diff, prompt_hash=new.prompt_hash, is_identical=True)
        old = _Side(files, old_snapshot, "old")
        return _compare_sides(
            files, old, new, TextComparer(old.origin, new.origin, files.ignore_patterns, literal_edits)
        )
    except _UnreadableError as error:
        return UnreadableRecording(files.key, error.side, str(error))
    except TrialError as error:  # An `ignore` pattern timed out.
        return UnreadableRecording(files.key, "new", error.detail)
    except (*MALFORMED_ERRORS, OverflowError, RecursionError):
        return UnreadableRecording(files.key, "new", f"{next(iter(files.names.values()))} is corrupted")


def find_read_error(files: TrialFiles, snapshot: Snapshot) -> UnreadableRecording | None:
    """Return why the loaded `files` of an added trial cannot be read in `snapshot`, if they cannot."""
    try:
        _Side(files, snapshot, "new")
    except _UnreadableError as error:
        return UnreadableRecording(files.key, error.side, str(error))
    return None


def _compare_sides(files: TrialFiles, old: _Side, new: _Side, comparer: TextComparer) -> Comparison:
    changes = compare_calls(old.behavior.calls, new.behavior.calls, comparer)
    unknown_tools = {change.name for change in changes} & {
        call.name for side in (old, new) for call in side.behavior.calls if call.kind == "tool"
    }
    if unknown_tools:
        unknown_tools -= list_tool_names(old.behavior)
    if unknown_tools:
        unknown_tools -= list_tool_names(new.behavior)
    shared_kinds = old.recordings.keys() & new.recordings.keys()
    if "user" in shared_kinds:
        old_messages, new_messages = (_list_user_messages(side.recordings["user"]) for side in (old, new))
        changes += _compare_turns("user", old_messages, new_messages, comparer, first_turn=2)
    changes += _compare_answers(old.behavior, new.behavior, comparer)
    if "judge" in shared_kinds:
        changes += compare_verdicts(old.recordings["judge"], new.recordings["judge"])
    old_outcome, new_outcome = old.behavior.recording.outcome, new.behavior.recording.outcome
    if {old_outcome, new_outcome} == {"pass", "fail"}:
        changes.append(Change("outcome", "changed", old=str(old_outcome), new=str(new_outcome)))
    old_totals, new_totals = old.behavior.totals, new.behavior.totals
    if old_totals.turns != new_totals.turns:
        changes.append(Change("turns", "changed", old=str(old_totals.turns), new=str(new_totals.turns)))
    if old_totals.model_calls != new_totals.model_calls:
        changes.append(Change("model_calls", "changed", "", str(old_totals.model_calls), str(new_totals.model_calls)))
    edits = compare_prompts(old.behavior, new.behavior, comparer, has_user="user" in files.names)
    diff = TrialDiff(files.key, changes, old_totals, new_totals)
    has_new_prompt = bool(edits) and old.prompt_hash != new.prompt_hash
    return Comparison(diff, edits, unknown_tools, old.prompt_hash, has_new_prompt=has_new_prompt)


def _compare_answers(old: Behavior, new: Behavior, comparer: TextComparer) -> Iterator[Change]:
    old_answers, new_answers = old.recording.answers, new.recording.answers
    if old_answers is None or new_answers is None:
        # An agent may transform a reply, so replies are compared with replies.
        old_answers, new_answers = old.replies, new.replies
        old.totals.turns, new.totals.turns = len(old_answers), len(new_answers)
    return _compare_turns("answer", old_answers, new_answers, comparer, first_turn=1)


def _compare_turns(
    kind: Literal["answer", "user"], old: list[str], new: list[str], comparer: TextComparer, *, first_turn: int
) -> Iterator[Change]:
    for turn, (old_text, new_text) in enumerate(zip_longest(old, new), first_turn):
        if words := comparer.diff_texts(old_text or "", new_text or ""):
            name = f"turn {turn}" if max(len(old), len(new)) + first_turn > 2 else ""
            yield Change(
                kind, "added" if old_text is None else "removed" if new_text is None else "changed", name, words=words
            )


def _list_user_messages(recording: Recording) -> list[str]:
    messages = []
    for _, reply in list_model_replies(recording):
        with suppress(TrialError):
            if message := parse_user_reply(reply):
                messages.append(message)
    return messages
