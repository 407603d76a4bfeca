"""Builds the part of a diff that may be published. Each result is constructed from the fields known to be safe."""

import re
from http import HTTPMethod

from evallanes.common.git import query_git
from evallanes.config.project import Project
from evallanes.diffing.snapshots import RECORDINGS_SUFFIX
from evallanes.diffing.types import CALL_KINDS, Change, PromptChange, TrialDiff

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_][\w.-]{0,127}", re.ASCII)
_MAX_SEARCHED_NAMES = 200
_KINDS_WITHOUT_TEXT = ("verdict", "outcome", "turns", "model_calls")
"""Their `old` and `new` are numbers, "pass" and "fail"."""


class PrivacyFilter:
    """Keeps a name only if a tracked file other than a recording has it, in the working tree or at `commit`."""

    def __init__(self, project: Project, commit: str) -> None:
        self._project = project
        self._commit = commit
        self._declared_by_name = {"localhost": True}

    def filter_trial(self, diff: TrialDiff, unknown_tools: set[str]) -> TrialDiff:
        """Return `diff` without prompt or model text. The names in `unknown_tools` were invented by the model."""
        changes = []
        for change in diff.changes:
            if change.kind in _KINDS_WITHOUT_TEXT:
                changes.append(Change(change.kind, change.action, old=change.old, new=change.new))
            else:
                is_known_call = change.kind in CALL_KINDS and change.name not in unknown_tools
                name = self._get_public_name(change) if is_known_call else ""
                changes.append(Change(change.kind, change.action, name, is_on_both_sides=change.is_on_both_sides))
        return TrialDiff(diff.key, changes, diff.old, diff.new)

    def filter_prompt_changes(self, changes: list[PromptChange]) -> list[PromptChange]:
        """Return which parts of the prompt `changes` edit, without the edits."""
        public_changes: dict[tuple[str, str], PromptChange] = {}
        for change in changes:
            name = change.name if self._is_declared(change.name) else ""
            public_changes.setdefault((change.part, name), PromptChange(change.part, name, change.scenario_count, ()))
        return list(public_changes.values())

    def _get_public_name(self, change: Change) -> str:
        if change.kind == "http":  # A path may contain model text.
            method, _, address = change.name.partition(" ")
            host = address.partition("/")[0]
            return f"{method} {host}" if method in HTTPMethod and self._is_declared(host) else ""
        name = change.name.rpartition(".")[2] if change.kind == "function" else change.name
        return name if self._is_declared(name) else ""

    def _is_declared(self, name: str) -> bool:
        is_searchable = len(self._declared_by_name) < _MAX_SEARCHED_NAMES and _PLAIN_NAME.fullmatch(name)
        if name not in self._declared_by_name and is_searchable:
            search = ("grep", "--files-with-matches", "--word-regexp", "--fixed-strings", "-I", "-e", name)
            paths = ("--", ".", f":(exclude)*{RECORDINGS_SUFFIX}/*")
            self._declared_by_name[name] = any(
                query_git(self._project.root, *search, *revision, *paths) for revision in ((), (self._commit,))
            )
        return self._declared_by_name.get(name, False)
