"""Encodes a run as the scripts that assets/data.js loads: its list of trials, and its transcripts in chunks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from evallanes.common.json_codec import encode_json
from evallanes.reporting import formatting
from evallanes.reporting.viewer_command import get_trial_id
from evallanes.results.run import RunSummary, ScenarioInfo
from evallanes.results.trial import TrialResult
from evallanes.store.transcripts import PRUNED_TRANSCRIPT

_CHUNK_BYTES = 512 * 1024
_LABEL_RANKS = {"FAIL": 0, "XPASS": 1, "INFRA": 2, "XFAIL": 3, "PASS": 4, "SKIP": 5}


@dataclass(frozen=True, slots=True)
class ViewerRun:
    """The trials of `run` that the viewer lists, by trial index."""

    run: RunSummary
    name: str
    results: Mapping[int, TrialResult]
    load_encoded_transcript: Callable[[int], bytes | None]


def group_by_case(results: Mapping[int, TrialResult]) -> list[list[int]]:
    """Group the trial indexes of `results` by case.

    Cases with a failure come first, and among those the cases on which the candidates disagree.
    """
    cases: dict[object, list[int]] = {}
    for trial_index, trial in results.items():
        cases.setdefault((trial.suite, trial.scenario, trial.row, trial.fault, trial.repeat), []).append(trial_index)

    def get_sort_key(trial_indexes: list[int]) -> tuple[bool, bool]:
        labels = {results[trial_index].label for trial_index in trial_indexes}
        return labels <= {"PASS", "SKIP", "XFAIL"}, len(labels) == 1

    return sorted(cases.values(), key=get_sort_key)


def iter_data_files(viewer_run: ViewerRun, name: str) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each script of `viewer_run`. The list is `name`, and its chunks `name`-N.

    Transcripts stay encoded: parsing them would take most of the command's time, and the page parses few of them.
    """
    scenarios = {(scenario.suite, scenario.id): scenario for scenario in viewer_run.run.scenarios}
    rows: list[tuple[object, ...]] = []
    records: list[bytes] = []
    chunk_index = chunk_bytes = 0
    for trial_index in _sort_failures_first(viewer_run.results):
        if chunk_bytes >= _CHUNK_BYTES:
            yield _encode_script(f"{name}-{chunk_index}", b"[%b]" % b",".join(records))
            records, chunk_index, chunk_bytes = [], chunk_index + 1, 0
        trial = viewer_run.results[trial_index]
        result = _describe_result(trial, scenarios[trial.suite, trial.scenario])
        identity = trial.suite, trial.scenario, trial.row, trial.candidate, trial.fault, trial.repeat
        reason = result["reasons"][0] if result["reasons"] else ""
        rows.append((get_trial_id(trial), *identity, trial.label, trial.tags, reason, chunk_index, len(records)))
        transcript = viewer_run.load_encoded_transcript(trial_index)
        record = {"result": result, "json": (transcript or b"").decode(errors="replace")}
        records.append(encode_json(record | {"isPruned": True} if transcript == PRUNED_TRANSCRIPT else record))
        chunk_bytes += len(records[-1])
    yield _encode_script(f"{name}-{chunk_index}", b"[%b]" % b",".join(records))
    yield _encode_script(name, encode_json(rows))


def _sort_failures_first(results: Mapping[int, TrialResult]) -> Iterable[int]:
    trial_indexes = (trial_index for case in group_by_case(results) for trial_index in case)
    return sorted(trial_indexes, key=lambda trial_index: _LABEL_RANKS[results[trial_index].label])


def _encode_script(name: str, content: bytes) -> tuple[str, bytes]:
    return f"{name}.js", b"receiveFile(%b, %b);\n" % (encode_json(name), content)


def _describe_result(trial: TrialResult, scenario: ScenarioInfo) -> dict[str, Any]:
    check_reasons = [f"{check.name}: {check.reason}" for check in trial.checks if check.is_failure]
    notices = [formatting.format_gate_status(trial)] if trial.gate_status else []
    if trial.cause and not check_reasons:
        notices.append(formatting.format_cause(trial))
    checks = [
        {
            "label": formatting.get_check_label(check),
            "name": check.name,
            "line": check.line,
            "location": "" if check.line is None else f"{scenario.file}:{check.line}",
            "reason": check.reason,
            "score": check.score,
        }
        for check in trial.checks
    ]
    return {
        "reasons": [*notices, *check_reasons],
        "notice": "; ".join(notices),
        "location": scenario.file if scenario.line is None else f"{scenario.file}:{scenario.line}",
        "checks": checks,
        "replies": trial.replies,
        "seconds": trial.seconds,
        "requests": trial.requests,
        "toolCalls": trial.tool_calls,
        "usage": trial.usage,
        "costUsd": trial.cost_usd,
        "judgeCostUsd": trial.judge_cost_usd,
        "userCostUsd": trial.user_cost_usd,
        "hasSimulatedUser": trial.user_turns > 0,
    }
