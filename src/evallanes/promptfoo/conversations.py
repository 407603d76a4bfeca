"""Translates a prompt that reads `_conversation` to the `steps` of each test."""

from collections import defaultdict
from typing import Any

from evallanes.common.text import Cell
from evallanes.config.messages import find_messages
from evallanes.config.steps import MAX_STEPS
from evallanes.parsing.yaml_writer import escape_template
from evallanes.promptfoo.context import ImportContext, ImportedTest
from evallanes.promptfoo.findings import UntranslatableError
from evallanes.promptfoo.prompts import ImportedPrompt, parse_json_container

_REPLY_PLACEHOLDER = "promptfoo-earlier-reply"
_SYSTEM_VARIABLE = "conversation_system"


def translate_conversation(prompt: ImportedPrompt, tests: list[ImportedTest], context: ImportContext) -> None:
    """Set the `steps` of `tests` and the `system` of `prompt`. Raises `UntranslatableError`.

    A test repeats the messages of the earlier tests with its `conversationId`, so that it keeps its own verdict.
    """
    inputs_by_id: dict[str, list[str]] = defaultdict(list)
    system_texts = []
    for test in tests:
        is_disabled = (option := test.options.get("disableConversationVar")) and option.value
        all_inputs = inputs_by_id[repr(test.metadata.get("conversationId"))]
        earlier_inputs = [] if is_disabled else list(all_inputs)
        system_text, text = _render_turn(prompt, test, earlier_inputs, context)
        all_inputs.append(text)
        system_texts.append(system_text)
        test.steps = [{"say": escape_template(item)} for item in (*earlier_inputs, text)]
    if any(system_texts):
        pairs = list(zip(tests, system_texts, strict=True))
        names = (name for name in tests[0].variables if all(test.variables.get(name) == text for test, text in pairs))
        name = next(filter(str.isidentifier, names), _SYSTEM_VARIABLE)
        for test, system_text in pairs:
            test.variables[name] = system_text
        prompt.system = f"{{{{ {name} }}}}"
    prompt.is_conversation = True
    message = "each test of a conversation repeats the earlier messages as `steps`, which takes more model calls"
    context.findings.add_difference(prompt.location, message, "Delete the scenarios whose verdicts you do not need.")


def _render_turn(
    prompt: ImportedPrompt, test: ImportedTest, earlier_inputs: list[str], context: ImportContext
) -> tuple[str, str]:
    """Return the system prompt and the last message of `test`, if the other messages are exactly the history."""
    history = [{"input": text, "output": _REPLY_PLACEHOLDER} for text in earlier_inputs]
    rendered = context.templates.render_template(
        prompt.text, test.variables | {"_conversation": history}, test.location
    )
    expected_messages: list[Any] = []
    for text in earlier_inputs:
        expected_messages += [{"role": "user", "content": text}, {"role": "assistant", "content": _REPLY_PLACEHOLDER}]
    messages, system_text = parse_json_container(rendered), ""
    match messages:
        case [{"role": "system", "content": str(first_text)}, *remainder]:
            messages, system_text = remainder, first_text
    match messages:
        case [*earlier_messages, {"role": "user", "content": str(text)}] if (
            earlier_messages == expected_messages
            and text.strip()
            and len(earlier_inputs) < MAX_STEPS
            and not (find_messages(Cell(text)) or test.reads_computed_variable(prompt.text))
        ):
            return system_text, text
    message = f"this prompt uses `_conversation` other than as a history of up to {MAX_STEPS} text messages"
    raise UntranslatableError(prompt.location, message, "Write the conversation as one scenario's `steps`.")
