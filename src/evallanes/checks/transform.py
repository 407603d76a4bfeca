"""`transform`, which gives a check the result of a user's function in place of the answer."""

import json
from copy import replace

from evallanes.checks.base import Check, Evidence, GraderError
from evallanes.checks.entry import CheckEntry, parse_entry
from evallanes.checks.python import FunctionCheck
from evallanes.common.errors import Diagnostic, InputError
from evallanes.parsing.yaml_loader import Node
from evallanes.results.events import Event, Observation, create_answer_event


def parse_transform(node: Node) -> list[CheckEntry]:
    """Return the steps of the `transform` at `node`. Raises `InputError`."""
    steps = node.list_items() if isinstance(node.value, list) else [node]
    if not steps or not all(
        isinstance(step.value, dict) and list(step.value) in (["python"], ["javascript"]) for step in steps
    ):
        hint = "Write {javascript: output.summary}, {python: steps.py:get_summary}, or a list of these."
        raise InputError(Diagnostic(node.location, "'transform' is not a `javascript` or `python` function", hint))
    return list(map(parse_entry, steps))


async def apply_transform(step: Check, evidence: Evidence) -> Evidence:
    """Return `evidence` with the value that `step` returns as its answer and last reply. Raises `GraderError`."""
    assert isinstance(step, FunctionCheck)
    response = await step.call_function(evidence)
    value = response.get("returned")
    if value is None or response.get("is_undefined"):
        raise GraderError(f"the transform returned no value. {response.get('assertion', '')}".strip())
    is_data = not isinstance(value, str)
    answer = json.dumps(value, ensure_ascii=False, separators=(",", ":")) if is_data else value
    metadata = next((event.arguments for event in reversed(evidence.observation.filter_events("message"))), None)
    message = create_answer_event(answer, is_data=is_data, metadata=metadata)
    replacements = {"message": message, "reply": Event("reply", answer)}
    events = [replacements.pop(event.kind, event) for event in reversed(evidence.observation.events)][::-1]
    return replace(evidence, answer=answer, observation=Observation(events, answer), raw_output=None)
