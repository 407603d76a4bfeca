"""One tool-using agent on each real SDK, configured only by the environment. Each imports just its own SDK."""

import json
import os

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": SCHEMA}}]


def get_weather(city: str) -> str:
    """Return the weather in a city."""
    return f"Sunny in {city}"


def run_chat_loop(prompt, complete):
    history = [{"role": "user", "content": prompt}]
    while (message := complete(history).choices[0].message).tool_calls:
        history.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            result = get_weather(**json.loads(call.function.arguments))
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return message.content


def run_openai(prompt):
    import openai

    create = openai.OpenAI().chat.completions.create
    return run_chat_loop(prompt, lambda history: create(model="gpt-test", messages=history, tools=TOOLS))


def run_azure(prompt):
    import openai

    create = openai.AzureOpenAI().chat.completions.create
    return run_chat_loop(prompt, lambda history: create(model="support-prod", messages=history, tools=TOOLS))


def run_anthropic(prompt):
    import anthropic

    history, tools = [{"role": "user", "content": prompt}], [{"name": "get_weather", "input_schema": SCHEMA}]
    while True:
        message = anthropic.Anthropic().messages.create(
            model="claude-test", max_tokens=99, messages=history, tools=tools
        )
        if (block := message.content[-1]).type != "tool_use":
            return block.text
        result = {"type": "tool_result", "tool_use_id": block.id, "content": get_weather(**block.input)}
        history += [{"role": "assistant", "content": message.content}, {"role": "user", "content": [result]}]


def run_google_genai(prompt):
    from google import genai

    with genai.Client() as client:
        chat = client.chats.create(model="gemini-test", config={"tools": [get_weather]})
        return "".join(chunk.text or "" for chunk in chat.send_message_stream(prompt))


def run_mistralai(prompt):
    from mistralai.client import Mistral

    with Mistral(api_key=os.environ["MISTRAL_API_KEY"], server_url=os.environ["EVALLANES_GATEWAY_URL"]) as client:
        complete = client.chat.complete
        return run_chat_loop(prompt, lambda history: complete(model="mistral-test", messages=history, tools=TOOLS))


def run_ollama(prompt):
    import ollama

    history = [{"role": "user", "content": prompt}]
    while True:
        messages = [chunk.message for chunk in ollama.chat("llama-test", history, tools=[get_weather], stream=True)]
        text = "".join(message.content for message in messages)
        if not (calls := [call for message in messages for call in message.tool_calls or ()]):
            return text
        history.append({"role": "assistant", "content": text, "tool_calls": calls})
        history += [{"role": "tool", "content": get_weather(**call.function.arguments)} for call in calls]


def run_litellm(prompt):
    import litellm

    return run_chat_loop(prompt, lambda history: litellm.completion("groq/llama-test", history, tools=TOOLS))


def run_pydantic_ai(prompt):
    from pydantic_ai import Agent

    return Agent("google:gemini-test", tools=[get_weather]).run_sync(prompt).output
