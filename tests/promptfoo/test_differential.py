"""Compares imported configs with promptfoo's frozen requests and outcomes. `make promptfoo` freezes them again."""

import json
import re
from collections import defaultdict

import pytest
from support.promptfoo import CASES_DIRECTORY, FROZEN_FILE_NAME, build_reply, copy_case, list_requests

ECHO_JUDGE = ("skip", "the provider 'echo' has no equivalent")
# By case and test description: evallanes's outcomes where they differ, and the part of the report that explains them.
DIFFERENCES = {
    "assertions": {
        "not json with a schema": ("fail", "fails if the answer is in a code fence"),
        "reasoning": ("fail", "inline reasoning (<think>) is not graded"),
        "contradictory verdict": ("error", "self-contradictory one is INFRA"),
        "javascript variable is not code": ("fail", "variables in inline code are passed as data"),
    },
    "edge_cases": {
        "empty output is graded": ("fail", "an empty answer fails"),
        "contains with an empty value": ("skip", ":13: the value of 'contains' is not"),
        "contains with a list value": ("skip", ":14: the value of 'contains' is not"),
        "contains-json accepts a YAML flow mapping": ("fail", "finds only valid JSON objects"),
        "rubric pass with score 0": ECHO_JUDGE,
        "rubric score 0 without pass": ECHO_JUDGE,
        "rubric score 0.1 without pass": ECHO_JUDGE,
        "rubric threshold also requires pass": ECHO_JUDGE,
        "unparseable rubric verdict fails when negated": ECHO_JUDGE,
    },
    "scripts": {"data as text": ("fail pass fail fail pass", "is not compacted before it is compared")},
}
GATEWAY_FIELDS = ("service_tier", "store", "include")


def unwrap_text_blocks(value):
    """Replace each list of one text block with its text, which Anthropic's API defines as equivalent."""
    match value:
        case [{"type": "text", "text": text, **remainder}] if not remainder:
            return text
        case list():
            return list(map(unwrap_text_blocks, value))
        case dict():
            return {key: unwrap_text_blocks(item) for key, item in value.items()}
    return value


def normalize_requests(requests):
    """Return `requests` as sorted text, without the gateway's own fields, and with equivalent forms made equal."""
    texts = []
    for request in requests:
        body = {key: value for key, value in request.get("body", {}).items() if key not in GATEWAY_FIELDS}
        body.setdefault("stream", False)
        if isinstance(body.get("input"), str):
            body["input"] = [{"role": "user", "content": body["input"]}]
        texts.append(json.dumps(unwrap_text_blocks(request | {"body": body}), sort_keys=True))
    return sorted(texts)


def to_id(description):
    return re.sub(r"[^\w.]+", "-", description.lower())


def collect_outcomes(trials, descriptions):
    """Return the outcomes by test description. A crash or a grader error is what promptfoo calls an error."""
    outcomes = defaultdict(list)
    for trial in trials:
        name = trial["row"] or trial["scenario"]
        description = next(text for text in descriptions if re.fullmatch(rf"{to_id(text)}(-\d)?", name))
        is_error = trial["outcome"] == "infra" or trial["cause"] == "agent_crashed"
        outcomes[description].append("error" if is_error else trial["outcome"])
    return outcomes


@pytest.mark.parametrize("name", sorted(path.name for path in CASES_DIRECTORY.iterdir()))
def test_every_difference_from_promptfoo_is_reported(project, provider, name):
    frozen = json.loads((CASES_DIRECTORY / name / FROZEN_FILE_NAME).read_text())
    provider.reply = build_reply
    copy_case(name, project.root, provider.url)
    report = project.run_cli("import", "promptfoo", "promptfooconfig.yaml")
    assert provider.calls == []

    outcomes = collect_outcomes(project.run_live("--repeats", 1).trials, frozen["outcomes"])
    differences = DIFFERENCES.get(name, {})
    actual = {key: outcomes[key] for key, expected in frozen["outcomes"].items() if outcomes[key] != expected}
    assert actual == {key: outcome.split() for key, (outcome, _) in differences.items()}
    report_text = (project.root / "evals/promptfoo/import-report.txt").read_text()
    assert [text for _, text in differences.values() if text not in report_text] == []
    assert report.exit_code == any(outcome == "skip" for outcome, _ in differences.values())
    requests = normalize_requests(list_requests(provider))
    if name == "conversation":  # A later turn repeats the earlier requests.
        assert "repeats the earlier messages" in report_text
        requests = sorted(set(requests))
    assert requests == normalize_requests(frozen["requests"])
