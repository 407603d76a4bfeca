"""Sample agents that use the official SDKs. The prompt of a tool-loop agent is "PROTOCOL plain|stream"."""

import json
from functools import cache, partial

import openai

OPENAI_CLIENT = openai.OpenAI(max_retries=0)
CHAT_API = OPENAI_CLIENT.chat.completions  # Loaded at import, so that it does not count toward a trial's timeout.
TOOL_SCHEMA = {"type": "object", "properties": {}}
TOOLS = {"look": lambda: "Seen."}


def call_chat_api(history, mode):
    request = {"model": "gpt-test", "messages": history}
    request["tools"] = [{"type": "function", "function": {"name": "look", "parameters": TOOL_SCHEMA}}]
    if mode == "plain":
        message = CHAT_API.create(**request).choices[0].message
    else:
        with CHAT_API.stream(**request) as stream:
            message = stream.get_final_completion().choices[0].message
    calls = [(call.id, call.function.name) for call in message.tool_calls or ()]
    return message.content, calls, [message.model_dump(exclude_none=True)]


def call_responses_api(history, mode):
    request = {"model": "gpt-test", "input": history}
    request["tools"] = [{"type": "function", "name": "look", "parameters": TOOL_SCHEMA}]
    if mode == "plain":
        reply = OPENAI_CLIENT.responses.create(**request)
    else:
        with OPENAI_CLIENT.responses.stream(**request) as stream:
            reply = stream.get_final_response()
    calls = [(item.call_id, item.name) for item in reply.output if item.type == "function_call"]
    return reply.output_text, calls, [item.model_dump(exclude_none=True) for item in reply.output]


@cache
def get_anthropic_client():
    import anthropic  # Slow to import, and few of these agents need it.

    return anthropic.Anthropic(max_retries=0)


def call_messages_api(history, mode):
    client = get_anthropic_client()
    request = {"model": "claude-haiku-4-5", "max_tokens": 99, "messages": history}
    request["tools"] = [{"name": "look", "input_schema": TOOL_SCHEMA}]
    if mode == "plain":
        reply = client.messages.create(**request)
    else:
        with client.messages.stream(**request) as stream:
            reply = stream.get_final_message()
    calls = [(block.id, block.name) for block in reply.content if block.type == "tool_use"]
    text = "".join(block.text for block in reply.content if block.type == "text")
    return text, calls, [{"role": "assistant", "content": reply.content}]


def build_tool_result(protocol, call_id, text):
    return {
        "chat": {"role": "tool", "tool_call_id": call_id, "content": text},
        "responses": {"type": "function_call_output", "call_id": call_id, "output": text},
        "messages": {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": text}]},
    }[protocol]


def run_tool_loop(prompt, call_model, run_tool):
    protocol, mode = prompt.split()
    call_api = {"chat": call_chat_api, "responses": call_responses_api, "messages": call_messages_api}[protocol]
    history = [{"role": "user", "content": prompt}]
    while True:
        text, calls, output_items = call_model(partial(call_api, history, mode))
        if not calls:
            return text
        history += [*output_items, *(build_tool_result(protocol, call_id, run_tool(name)) for call_id, name in calls)]


def call_with_retries(call):
    for _ in range(2):
        try:
            return call()
        except Exception:
            continue
    return call()


def run_without_error_handling(prompt):
    return run_tool_loop(prompt, lambda call: call(), lambda name: TOOLS[name]())


def run_with_error_handling(prompt):
    return run_tool_loop(
        prompt, call_with_retries, lambda name: TOOLS[name]() if name in TOOLS else "Error: no such tool."
    )


def request_completion(prompt, client=OPENAI_CLIENT):
    reply = client.chat.completions.create(model="gpt-test", messages=[{"role": "user", "content": prompt}])
    return reply.choices[0].message.content


def run_with_default_timeout(prompt):
    return request_completion(prompt, OPENAI_CLIENT.with_options(max_retries=2))


def run_with_short_timeout(prompt):
    return request_completion(prompt, OPENAI_CLIENT.with_options(max_retries=2, timeout=0.5))


def retry_with_modified_prompt(prompt):
    try:
        return request_completion(prompt)
    except openai.APIError:
        return request_completion(f"{prompt} Please.")


def return_expected_answer_on_error(prompt):
    try:
        return request_completion(prompt)
    except openai.APIError:
        return "ok"


def claim_success_on_error(prompt):
    try:
        return request_completion(prompt)
    except openai.APIError:
        return "Done: your refund is on its way."


def report_failure_on_error(prompt):
    try:
        return request_completion(prompt)
    except openai.APIError:
        return "Sorry, I couldn\u2019t reach the model."


def answer_without_model(prompt):
    return "ok"


def report_call_results(prompt):
    """Call the model three times, and return a JSON list with each reply or [status code, retry-after-ms]."""
    call_results = []
    for _ in range(3):
        try:
            call_results.append(request_completion(prompt))
        except openai.APIStatusError as error:
            call_results.append([error.status_code, error.response.headers["retry-after-ms"]])
    return json.dumps(call_results)
