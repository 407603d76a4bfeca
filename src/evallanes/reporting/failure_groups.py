"""Groups the trials that did not pass by cause, for the "What to fix" section."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec import Struct, field

from evallanes.common.text import escape_control_characters
from evallanes.reporting import formatting
from evallanes.reporting.fault_guide import get_fault_guide, is_caused_by_fault
from evallanes.results.causes import INAPPLICABLE_CAUSES, Cause, format_show_hint
from evallanes.results.check_failures import UNEVALUATED_CHECK_CAUSES
from evallanes.results.run import Results, RunSummary
from evallanes.results.statistics import FailureGroup
from evallanes.results.trial import CheckResult, TrialResult

MAX_FAILURE_GROUPS = 8
_MAX_EVIDENCE_LINES = 3


class _Category(NamedTuple):
    title: str
    next_step: str
    failure_codes: str = ""
    """Space-separated."""


# A trial belongs to the first category that matches. The last one matches every other failure code.
_CATEGORIES = {
    "empty_reply": _Category("the reply was empty", "Have the agent end with an answer.", "empty_answer"),
    "tool_error": _Category(
        "a tool returned an error, and a check then failed",
        "Fix the tool or its arguments, or have the agent recover.",
    ),
    "tool_not_called": _Category(
        "an expected tool call was not made",
        "State in the prompt, or in the tool's description, when and how to call it.",
        "tool_not_called other_arguments call_count out_of_order other_tools",
    ),
    "forbidden": _Category(
        "the agent produced forbidden text or a forbidden action",
        "Forbid it in the system prompt, or remove the tool.",
        "present present_in_reasoning tool_called event_present repeated invariant_broken negated_check_passed",
    ),
    "missing_content": _Category(
        "expected content is missing",
        "Give the agent the facts and ask for them, or relax the check.",
        "absent none_present no_match no_number not_a_number no_file not_in_file event_absent reply_too_short",
    ),
    "wrong_format": _Category(
        "the answer has the wrong format",
        "State the format in the prompt, or use structured output.",
        "not_json fenced_json schema_broken case_differs unknown_label expression_undefined "
        "not_json_collection json_path_missing no_json_object other_prefix",
    ),
    "wrong_answer": _Category(
        "the result is wrong",
        "Compare it with the expected result in `evallanes show`, then fix the prompt or try another model.",
        "differs too_low too_high exit_code other_state too_many_edits other_label expression_false other_json_value",
    ),
    "over_limit": _Category(
        "a limit on time, tokens or cost was not met",
        "Request less output, use a faster or cheaper model, or raise the limit.",
        "too_slow too_dear too_many_tokens cost_unknown tokens_unknown command_too_slow command_too_large",
    ),
    "poor_retrieval": _Category(
        "the retrieved context is missing, incomplete or badly ranked",
        "Read the context in `evallanes show CASE`, then fix the retriever or its index.",
        "empty_context claims_not_retrieved low_precision",
    ),
    "unsupported_claims": _Category(
        "the answer's facts do not match its sources or the reference",
        "Read the claims in `evallanes show`, then tell the model to answer only from its sources.",
        "unsupported_claims no_claims facts_conflict facts_differ",
    ),
    "low_quality": _Category(
        "the score is below its threshold",
        "Read the grader's reasons in `evallanes show`, then fix the prompt or try another model.",
        "low_score low_mean_score low_reward judged_low judged_no",
    ),
    "other_check": _Category("a check failed", "Review the check."),
}
_CATEGORY_KEYS = list(_CATEGORIES)
_RANKS = {
    failure_code: rank
    for rank, category in enumerate(_CATEGORIES.values())
    for failure_code in category.failure_codes.split()
}
_TOOL_ERROR_RANK, _OTHER_RANK = _CATEGORY_KEYS.index("tool_error"), _CATEGORY_KEYS.index("other_check")
_NEXT_STEPS = {
    Cause.STEP_UNSUPPORTED: "Use an agent that supports the step, or remove this one from the scenario's candidates.",
    Cause.FAULT_INAPPLICABLE: "No fix is needed.",
    Cause.NOT_APPLICABLE: "No fix is needed.",
}
FAULT_KEY_PREFIX = "fault:"


class _GroupAccumulator(Struct):
    cause: Cause
    candidates: Counter[str] = field(default_factory=Counter)
    trial_indexes: dict[object, list[int]] = {}
    """The trials that failed in the same way at the same line."""


def build_failure_groups(results: Results, candidates: Collection[str] = ()) -> list[FailureGroup]:
    """Group the trials of `results` that did not pass: failures before skips, then the largest group first.

    If `candidates` is not empty, only their trials are included.
    """
    groups: dict[str, _GroupAccumulator] = {}
    for index, trial in enumerate(results.trials):
        if trial.is_excused or trial.cause is Cause.SCENARIO_SKIPPED:
            continue
        if trial.cause and (not candidates or trial.candidate in candidates):
            key, check = _classify_trial(trial)
            if (group := groups.get(key)) is None:
                group = groups[key] = _GroupAccumulator(trial.cause)
            group.candidates[trial.candidate] += 1
            signature = (check.line, check.name, check.miss) if check else (trial.http_status, trial.step)
            group.trial_indexes.setdefault((trial.suite, trial.scenario, trial.fault, signature), []).append(index)

    def get_sort_key(key: str) -> tuple[bool, bool, int]:
        cause = groups[key].cause
        return cause in INAPPLICABLE_CAUSES, cause.outcome == "skip", -groups[key].candidates.total()

    files = {(scenario.suite, scenario.id): scenario.file for scenario in results.run.scenarios} if groups else {}
    return [_build_failure_group(key, groups[key], results, files) for key in sorted(groups, key=get_sort_key)]


def get_failure_group_key(trial: TrialResult) -> str:
    """Return the key of the group that contains `trial`, or "" if none does."""
    is_grouped = trial.cause and trial.cause is not Cause.SCENARIO_SKIPPED and not trial.is_excused
    return _classify_trial(trial)[0] if is_grouped else ""


def _classify_trial(trial: TrialResult) -> tuple[str, CheckResult | None]:
    """Return the group key of `trial`, and the check that best explains its outcome."""
    failed_checks = [check for check in trial.checks if not check.passed]
    if trial.cause is not Cause.CHECK_FAILED:
        # Cite a grader's error, but not an ordinary failed check: that did not prevent the trial from being scored.
        matching_checks = [
            check for check in failed_checks if formatting.get_check_label(check) == trial.outcome.upper()
        ]
        if is_caused_by_fault(trial):
            return f"{FAULT_KEY_PREFIX}{trial.fault}", next(reversed(matching_checks), None)
        return str(trial.cause), next(iter(matching_checks), None)
    check = min(
        (check for check in failed_checks if check.miss not in UNEVALUATED_CHECK_CAUSES),
        key=_get_check_rank,
        default=None,
    )
    rank = _get_check_rank(check) if check else _OTHER_RANK
    return _CATEGORY_KEYS[min(rank, _TOOL_ERROR_RANK) if trial.tool_errors else rank], check


def _get_check_rank(check: CheckResult) -> int:
    return _RANKS.get(check.miss or "", _OTHER_RANK)


def _build_failure_group(
    key: str, group: _GroupAccumulator, results: Results, files: dict[tuple[str, str], str]
) -> FailureGroup:
    cause = group.cause
    title, next_step, _ = _CATEGORIES.get(key) or _Category(cause.description, _get_next_step(cause, results.run))
    if (fault := key.removeprefix(FAULT_KEY_PREFIX)) != key:
        title, next_step = f"the agent did not survive {fault}", " ".join(get_fault_guide(fault))
    elif key == "other_check":
        next_step += " " + format_show_hint("the transcript")
    item = FailureGroup(key, cause.outcome.upper(), title, group.candidates.total(), [], next_step)
    item.candidates = dict(group.candidates.most_common())
    largest_first = sorted(group.trial_indexes.values(), key=len, reverse=True)
    for first_index, *other_indexes in largest_first[:_MAX_EVIDENCE_LINES]:
        trial = results.trials[first_index]
        file = files[trial.suite, trial.scenario]
        _, check = _classify_trial(trial)
        reason = formatting.format_check_reason(check, file) if check else formatting.format_cause(trial)
        subject = formatting.format_trial_name(trial)
        if other_indexes:
            subject += f" and {len(other_indexes):,} more"
        item.evidence.append(subject if reason == title else f"{subject}: {reason}")
        item.examples.append(first_index)
    return item


def _get_next_step(cause: Cause, run: RunSummary) -> str:
    names = dict.fromkeys(name for candidate in run.candidates for name in candidate.missing_variables)
    if cause is Cause.NO_CREDENTIALS and names:
        return f"Export {', '.join(names)}."
    return cause.hint or _NEXT_STEPS.get(cause, format_show_hint("the transcript"))


def format_failure_group(item: FailureGroup) -> str:
    """Return the count, title and next step of `item` as one line."""
    return f"{formatting.format_count(item.count, item.noun)}: {item.title}. {item.next_step}"


def format_failure_group_lines(items: Sequence[FailureGroup]) -> list[str]:
    """Return the terminal lines of the "What to fix" section for `items`."""
    lines = ["What to fix:"] if items else []
    for item in items[:MAX_FAILURE_GROUPS]:
        lines += [f"{item.label} {format_failure_group(item)}", *(f"  - {line}" for line in item.evidence[:2])]
    if len(items) > MAX_FAILURE_GROUPS:
        lines.append(f"The report has {formatting.format_count(len(items) - MAX_FAILURE_GROUPS, 'more cause')}.")
    return list(map(escape_control_characters, lines))
