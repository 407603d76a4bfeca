"""A custom agent that uses the official SDKs. Its prompt is a JSON list of a function name and the arguments."""

import asyncio
import contextlib
import json
import os
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
from pydantic import BaseModel

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
HELLO = [{"role": "user", "content": "Hello."}]
GPT, CLAUDE = "gpt-test", "claude-haiku-4-5"
OPENAI, ANTHROPIC = openai.OpenAI(), anthropic.Anthropic()
# The SDKs load each API on first use, which every trial's process would otherwise repeat.
PRELOADED_APIS = OPENAI.chat.completions, OPENAI.responses, ANTHROPIC.messages


class Verdict(BaseModel):
    word: str


def call_model(protocol, mode, **request):
    client = OPENAI if protocol != "messages" else ANTHROPIC
    if mode.startswith("async"):
        client = openai.AsyncOpenAI() if protocol != "messages" else anthropic.AsyncAnthropic()
    api = client.chat.completions if protocol == "chat" else getattr(client, protocol)
    final_getter_names = {
        "chat": "get_final_completion",
        "responses": "get_final_response",
        "messages": "get_final_message",
    }

    async def request_async():
        async with client:
            if mode == "async":
                return await api.create(**request)
            async with api.stream(**request) as stream:
                return await getattr(stream, final_getter_names[protocol])()

    if mode.startswith("async"):
        return asyncio.run(request_async())
    if mode == "plain":
        return api.create(**request)
    with api.stream(**request) as stream:
        return getattr(stream, final_getter_names[protocol])()


def run_chat_loop(mode):
    history, tools = [*HELLO], [{"type": "function", "function": {"name": "bash", "parameters": SCHEMA}}]
    while (reply := call_model("chat", mode, model=GPT, messages=history, tools=tools).choices[0].message).tool_calls:
        history.append(reply.model_dump(exclude_none=True))
        history += [{"role": "tool", "tool_call_id": call.id, "content": "ran"} for call in reply.tool_calls]
    return reply.content


def run_responses_loop(mode):
    history, tools = [*HELLO], [{"type": "function", "name": "bash", "parameters": SCHEMA}]
    while True:
        reply = call_model("responses", mode, model=GPT, input=history, tools=tools)
        if not (calls := [item for item in reply.output if item.type == "function_call"]):
            return reply.output_text
        history += [item.model_dump(exclude_none=True) for item in reply.output]
        history += [{"type": "function_call_output", "call_id": call.call_id, "output": "ran"} for call in calls]


def run_messages_loop(mode):
    history, tools = [*HELLO], [{"name": "Bash", "input_schema": SCHEMA}]
    while True:
        reply = call_model("messages", mode, model=CLAUDE, max_tokens=99, messages=history, tools=tools)
        if not (calls := [block for block in reply.content if block.type == "tool_use"]):
            return reply.content[-1].text
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": "ran"} for call in calls]
        history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


def parse_verdict():
    return OPENAI.responses.parse(model=GPT, input="Hello.", text_format=Verdict).output_parsed.word


def embed_then_chat():
    def create_embedding(text, **options):
        return OPENAI.embeddings.create(model="text-embedding-3-small", input=text, dimensions=8, **options).data[0]

    assert (
        create_embedding("a").embedding
        == create_embedding("a", encoding_format="float").embedding
        != create_embedding("bb").embedding
    )
    assert len(create_embedding("a").embedding) == 8
    return run_chat_loop("plain")


def stream_without_guards():
    chunks = OPENAI.chat.completions.create(model=GPT, messages=HELLO, stream=True)
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def abandon_call():
    with contextlib.suppress(openai.APITimeoutError):
        OPENAI.with_options(timeout=0.3, max_retries=0).responses.create(model=GPT, input="slow")
    return "ok"


def recover_from_error(prompt, is_streamed):
    """Send `prompt`, and return the reply to a second call with the error code that the SDK raised for the first."""
    try:
        list(
            OPENAI.chat.completions.create(
                model=GPT, messages=[{"role": "user", "content": prompt}], stream=is_streamed
            )
        )
    except openai.APIError as error:
        return f"{stream_without_guards()} raised {error.code}"
    return "nothing was raised"


def run_concurrent_chats():
    with ThreadPoolExecutor(6) as pool:
        return "".join(pool.map(run_chat_loop, ["plain"] * 6))


def post_json(path, body, token=None):
    """POST `body` to `path` without an SDK or retries, and return the response's status and body."""
    headers = {
        "authorization": f"Bearer {token or os.environ['EVALLANES_TOKEN']}",
        "anthropic-beta": "b1",
        "x-custom": "1",
    }
    request = urllib.request.Request(os.environ["EVALLANES_GATEWAY_URL"] + path, json.dumps(body).encode(), headers)
    try:
        with urllib.request.urlopen(request) as reply:
            return f"200 {reply.read().decode()}"
    except urllib.error.HTTPError as error:
        return f"{error.code} retry={error.headers['x-should-retry']} {error.read().decode()}"


def run(prompt):
    name, *arguments = json.loads(prompt)
    return globals()[name](*arguments)
