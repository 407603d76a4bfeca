"""A mock model that follows the bundled workflows' scripts, and bills each call. It shares no code with the product.

It derives each reply from the request alone, so an agent that loses or repeats a message gets another reply.
"""

import json
import re
from collections import Counter
from itertools import count, takewhile
from types import SimpleNamespace

import yaml
from support.project import REPOSITORY
from support.provider import (
    MockReply,
    RawResponse,
    build_anthropic_response,
    build_openai_response,
    build_responses_item_events,
    build_responses_items,
    build_sse_response,
    format_sse_events,
)

PRICES = {
    "gpt-5.4": (2.5, 0.25, 2.5, 15),
    "gpt-5.4-mini": (0.75, 0.075, 0.75, 4.5),
    "gpt-5.4-nano": (0.2, 0.02, 0.2, 1.25),
    "gpt-5.6-luna": (0.2, 0.02, 0.2, 1.2),
    "claude-sonnet-4-6": (3, 0.3, 3.75, 15),
    "claude-haiku-4-5": (1, 0.1, 1.25, 5),
}
"""USD per million input, cache read, cache write and output tokens. OpenAI's automatic cache charges no write."""
BYTES_PER_TOKEN = 4
_MARKER = re.compile(r"canaryStep(\d+)x(\d+)")
"""In each reply's text or call ids: the number of script steps consumed, and the call's serial number."""
_SHELL_PARAMETERS = {"exec_command": "cmd", "Bash": "command", "bash": "command", "shell": "command"}


def load_workflow_scripts():
    """Return each workflow's id and script, by the normalized end of its first message."""
    scripts = {}
    for path in sorted(REPOSITORY.glob("src/evallanes/workflows/*.yaml")):
        (scenario,) = yaml.load(path.read_text(), yaml.CSafeLoader)["scenarios"]
        first_message = scenario.get("prompt") or scenario["steps"][0]["say"]
        scripts[_normalize_text(first_message)[-80:]] = scenario["id"], scenario["script"]
    return scripts


def _normalize_text(text):
    return re.sub(r"\W", "", text)


def _join_strings(value):
    if isinstance(value, dict | list):
        return "\n".join(map(_join_strings, value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, str) else ""


def _is_condition_met(condition, history):
    condition = {"text": condition} if isinstance(condition, str) else condition
    if condition.get("latest"):
        history = list(takewhile(lambda item: not _is_model_output(item), reversed(history)))
    return _join_strings(history).count(condition["text"]) >= condition.get("times", 1)


def _is_model_output(item):
    return item.get("role") == "assistant" or item.get("type") == "function_call"


def _is_step_applicable(step, history):
    return ("if" not in step or _is_condition_met(step["if"], history)) and not (
        "unless" in step and _is_condition_met(step["unless"], history)
    )


def _get_tool_namespaces(body):
    """Return the namespace of each offered tool, or None, by the tool's name."""
    return {
        member.get("function", member).get("name"): tool["name"] if tool.get("type") == "namespace" else None
        for tool in body.get("tools") or ()
        for member in tool.get("tools", [tool])
    }


def _build_tool_calls(step, tool_names):
    calls = [
        (next(offered for offered in tool_names if re.fullmatch(f"(.*evallanes_+)?{name}", offered or "")), arguments)
        for name, arguments in step.get("call", {}).items()
    ]
    if "shell" in step:
        (name,) = tool_names & _SHELL_PARAMETERS.keys()
        calls.append((name, {_SHELL_PARAMETERS[name]: step["shell"]}))
    return calls


class WorkflowModel:
    """A reply function for `MockProvider`. Usage follows the request's size, with a prompt cache."""

    def __init__(self):
        self.billed_usd = 0
        self.conversation_counts = Counter()
        """The number of conversations that began, by workflow id and model."""
        self.errors = []
        self._scripts = load_workflow_scripts()
        self._serial_numbers = count(1)
        self._input_tokens = {0: 0}
        """By serial number. The next call of that conversation reads them from the cache."""

    def __call__(self, call):
        if call.path.endswith("/count_tokens"):
            return RawResponse(200, {"input_tokens": len(json.dumps(call.body)) // BYTES_PER_TOKEN})
        try:
            return self._build_response(call)
        except Exception as error:
            self.errors.append(f"{call.path} {call.model}: {error!r}")
            return RawResponse(400)

    def _build_response(self, call):
        markers = _MARKER.findall(_join_strings(call.history))
        step_index, previous_serial_number = max((tuple(map(int, marker)) for marker in markers), default=(0, 0))
        namespaces, serial_number = _get_tool_namespaces(call.body), next(self._serial_numbers)
        step = {"say": "A title."}
        if namespaces:
            text = _normalize_text(_join_strings(call.history))
            ((workflow, script),) = (entry for key, entry in self._scripts.items() if key in text)
            step_index, step = next(
                (index + 1, step)
                for index, step in enumerate(script)
                if index >= step_index and _is_step_applicable(step, call.history)
            )
            self.conversation_counts[workflow, call.model] += not markers
        marker = f"canaryStep{step_index}x{serial_number}"
        reply = MockReply(
            f"{step['say']} {marker}" if "say" in step else "",
            _build_tool_calls(step, namespaces.keys()),
            reasoning="canaryReasoning",
        )
        input_tokens = self._input_tokens[serial_number] = len(json.dumps(call.body)) // BYTES_PER_TOKEN
        cached_tokens = min(input_tokens, self._input_tokens[previous_serial_number])
        reply.usage = self._bill_call(call, input_tokens - cached_tokens, cached_tokens, 50 + len(str(step)) // 4)
        # The writers derive call ids from `turn`.
        marked_call = SimpleNamespace(body=call.body, turn=marker)
        if call.path.endswith("/responses"):
            return _build_namespaced_response(reply, marked_call, namespaces)
        write_response = build_anthropic_response if call.path.endswith("/messages") else build_openai_response
        return write_response(reply, marked_call)

    def _bill_call(self, call, new_tokens, cached_tokens, output_tokens):
        """Add the call's cost to `billed_usd`, and return its usage in the call's protocol."""
        _, read_price, write_price, output_price = PRICES[call.model]
        self.billed_usd += (new_tokens * write_price + cached_tokens * read_price + output_tokens * output_price) / 1e6
        if call.path.endswith("/messages"):
            cache_usage = {"cache_creation_input_tokens": new_tokens, "cache_read_input_tokens": cached_tokens}
            return {"input_tokens": 0, "output_tokens": output_tokens, **cache_usage}
        input_name, output_name = ("input", "output") if call.path.endswith("/responses") else ("prompt", "completion")
        return {
            f"{input_name}_tokens": new_tokens + cached_tokens,
            f"{input_name}_tokens_details": {"cached_tokens": cached_tokens},
            f"{output_name}_tokens": output_tokens,
            f"{output_name}_tokens_details": {"reasoning_tokens": 10},
            "total_tokens": new_tokens + cached_tokens + output_tokens,
        }


def _build_namespaced_response(reply, call, namespaces):
    """Return a Responses stream whose function calls name their tool's namespace, which Codex requires."""
    items = [
        item | {"namespace": namespace} if (namespace := namespaces.get(item.get("name", ""))) else item
        for item in build_responses_items(reply, call.turn)
    ]
    response = {"id": f"resp_{call.turn}", "object": "response", "created_at": 1, "model": call.body["model"]}
    events = [
        {"type": "response.created", "response": response | {"status": "in_progress", "output": []}},
        *(event for index, item in enumerate(items) for event in build_responses_item_events(index, item)),
        {
            "type": "response.completed",
            "response": response | {"status": "completed", "output": items, "usage": reply.usage},
        },
    ]
    return build_sse_response(
        format_sse_events(*(event | {"sequence_number": number} for number, event in enumerate(events)), named=True)
    )
