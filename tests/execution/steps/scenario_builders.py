"""Builders for scenarios with steps, and readers of their transcripts."""

import json

TOOLS = [
    {"name": "work"},
    {"name": "save"},
    {"name": "ask", "raises": "question"},
    {"name": "submit", "raises": "review"},
    {"name": "delegate", "raises": "child_task"},
]
_OMITTED_KINDS = ("message", "generic", "error", "prompt", "run_started", "tool_call")


def make_step_scenario(name, steps, script, **kwargs):
    expect = [{"not_contains": "wrong"}]
    return {"id": name, "prompt": None, "steps": [{"say": "Go."}, *steps], "script": script, "expect": expect, **kwargs}


def make_conditional_script(condition, **kwargs):
    """Return a script that replies "ok" only if the request matches `condition`."""
    return [{"unless": condition, "say": "wrong"}, {"if": condition, "say": "ok", **kwargs}]


def load_transcripts(project):
    trials = json.loads(project.run_cli("show", "--case", "*", "--json").stdout)["trials"]
    return {(trial["result"]["scenario"], trial["result"]["candidate"]): trial["transcript"] for trial in trials}


def summarize_events(transcript):
    """Summarize the events of `transcript` on one line, each with its name or reply text."""
    events = [event for event in transcript["events"] if event["kind"] not in _OMITTED_KINDS]
    labels = (event.get("text" if event["kind"] == "reply" else "name") for event in events)
    return " ".join(
        f"{event['kind']}:{label}" if label else event["kind"] for event, label in zip(events, labels, strict=True)
    )


def get_causes_by_trial(result):
    return {(trial["scenario"], trial["candidate"]): trial["cause"] for trial in result.trials}
