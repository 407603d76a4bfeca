"""Compares all recordings of a project."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import batched

from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.common.forking import compute_in_fork
from evallanes.common.git import GitError, find_commit, query_git, run_git
from evallanes.config.project import Project
from evallanes.diffing.normalization import Edits
from evallanes.diffing.privacy import PrivacyFilter
from evallanes.diffing.prompt_groups import group_prompt_edits
from evallanes.diffing.snapshots import CommitSnapshot, Snapshot, WorkingTreeSnapshot
from evallanes.diffing.suites import SuiteFiles
from evallanes.diffing.summary import count_scenarios, group_trials, sum_totals
from evallanes.diffing.trials import Comparison, TrialFiles, compare_trial, find_read_error
from evallanes.diffing.types import BehaviorDiff, TrialKey, UnreadableRecording
from evallanes.recording.storage import BLOCKS_DIRECTORY, FILE_NAME

_COMMAND_LOCATION = SourceLocation("evallanes diff")
_BATCH_SIZE = 250
_DIGITS = re.compile(r"\d+")
_Result = Comparison | UnreadableRecording | TrialKey
"""A key is that of an added trial."""


def compare_recordings(
    project: Project,
    ref: str,
    *,
    is_public: bool,
    known_names: Iterable[str] | None = None,
    is_selected: Callable[[TrialKey], bool] = lambda _: True,
) -> BehaviorDiff:
    """Compare the recordings of `project` at `ref` with its working tree. Raises `InputError`.

    With `is_public`, the result has no prompt or model text. `known_names` are the ids of scenarios, rows and
    candidates; by default, they are loaded from the suites if a file's name does not contain its id.
    """
    commit = _resolve_ref(project, ref)
    try:
        old, new = CommitSnapshot(project, commit), WorkingTreeSnapshot(project)
        trials = _list_trials(old.names | new.names, SuiteFiles(project, known_names))
        trials = [files for files in trials if is_selected(files.key)]
        removed = [files.key for files in trials if not _is_recorded(files, new)]
        results = _compare_trials([files for files in trials if _is_recorded(files, new)], old, new)
    except GitError as error:
        hint = "A partial clone must be able to fetch the commit's files."
        raise InputError(Diagnostic(_COMMAND_LOCATION, f"'{ref}' cannot be read: {error}", hint)) from None
    comparisons = [result for result in results if isinstance(result, Comparison)]
    prompt_changes = group_prompt_edits((item.diff.key, item.prompt_edits) for item in comparisons)
    diffs = [item.diff for item in comparisons]
    if is_public:
        privacy_filter = PrivacyFilter(project, commit)
        diffs = [privacy_filter.filter_trial(item.diff, item.unknown_tools) for item in comparisons]
        prompt_changes = privacy_filter.filter_prompt_changes(prompt_changes)
    changed = [diff for diff in diffs if diff.changes]
    scenario_count, changed_count = count_scenarios(diffs), count_scenarios(changed)
    replaced_hashes = {item.prompt_hash for item in comparisons if item.has_new_prompt}
    return BehaviorDiff(
        ref,
        commit,
        scenario_count,
        changed_count,
        scenario_count - changed_count,
        count_scenarios(item.diff for item in comparisons if item.is_identical and item.prompt_hash in replaced_hashes),
        sum_totals(diff.old for diff in diffs),
        sum_totals(diff.new for diff in diffs),
        prompt_changes,
        group_trials(changed),
        [result for result in results if isinstance(result, TrialKey)],
        removed,
        [result for result in results if isinstance(result, UnreadableRecording)],
    )


def _resolve_ref(project: Project, ref: str) -> str:
    if commit := find_commit(project.root, ref):
        return commit
    message = f"git has no commit '{ref[:200]}'"
    try:
        is_shallow = run_git(project.root, "rev-parse", "--is-shallow-repository") == "true"
    except GitError as error:
        message, hint = f"it needs a git repository: {error}", "Run `git init`, and commit the recordings."
    else:
        if not query_git(project.root, "rev-list", "--max-count=1", "--all"):
            message, hint = "the git repository has no commits", "Commit the recordings, then record again."
        elif is_shallow:
            hint = "This clone is shallow: run `git fetch --unshallow`, or set `fetch-depth: 0` on actions/checkout."
        else:
            hint = "Give one branch, tag or commit, such as origin/main. Fetch it first if it is remote."
    raise InputError(Diagnostic(_COMMAND_LOCATION, message, hint))


def _list_trials(names: set[str], suites: SuiteFiles) -> list[TrialFiles]:
    files: dict[TrialKey, dict[str, str]] = defaultdict(dict)
    directories = {}
    for name in names:
        directory, scenario, file_name = name.rsplit("/", 2)
        if scenario == BLOCKS_DIRECTORY or not (match := FILE_NAME.fullmatch(file_name)):
            continue
        stem, _, kind = file_name.removesuffix(".json").partition(".")
        if kind == "variables":
            continue
        # A script's recording is a separate trial from the one that it shadows.
        prefix = f"{directory}/{scenario}/{stem}"
        is_scripted = kind == "functions" or f"{prefix}.json" not in names
        scenario, row, candidate = (
            suites.get_id(directory, safe_name) for safe_name in (scenario, match["row"] or "", match["candidate"])
        )
        key = TrialKey(suites.get_name(directory), scenario, row, candidate, int(match["repeat"] or 1), is_scripted)
        files[key][kind if kind in ("judge", "user") else "calls"] = name
        directories[key] = directory
    pad_numbers = cache(partial(_DIGITS.sub, lambda match: match[0].zfill(12)))
    keys = sorted(files, key=lambda key: (key.suite, pad_numbers(key.scenario), pad_numbers(key.row), key))
    return [
        TrialFiles(key, dict(sorted(files[key].items())), suites.get_ignore_patterns(directories[key], key.candidate))
        for key in keys
    ]


def _is_recorded(files: TrialFiles, snapshot: Snapshot) -> bool:
    """A scripted trial has a file of calls only if it makes some, so its verdicts suffice."""
    names = files.names.values() if files.key.is_scripted else [files.names["calls"]]
    return not snapshot.names.isdisjoint(names)


def _compare_trials(trials: list[TrialFiles], old: Snapshot, new: Snapshot) -> list[_Result]:
    if len(trials) <= _BATCH_SIZE:
        return _compare_batches(trials, old, new)
    middle, results = len(trials) // 2, []
    second_half = compute_in_fork(
        partial(_compare_batches, trials[middle:], old, new),
        lambda: results.extend(_compare_batches(trials[:middle], old, new)),
    )
    return results + second_half


def _compare_batches(trials: Sequence[TrialFiles], old: Snapshot, new: Snapshot) -> list[_Result]:
    results: list[_Result] = []
    literal_edits: set[Edits] = set()
    for batch in batched(trials, _BATCH_SIZE, strict=False):
        for snapshot in (old, new):
            snapshot.load_files([name for files in batch for name in files.names.values() if name in snapshot.names])
        results += (
            compare_trial(files, old, new, literal_edits)
            if _is_recorded(files, old)
            else find_read_error(files, new) or files.key
            for files in batch
        )
    return results
