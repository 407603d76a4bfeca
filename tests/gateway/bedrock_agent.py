"""A tool-using agent on boto3 and AnthropicBedrock, with no configuration. Its prompt starts with the API to use."""

import json
import os

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError
lazy from anthropic import AnthropicBedrock

MODEL = "us.anthropic.claude-sonnet-4-6"
PROFILE_ARN = f"arn:aws:bedrock:eu-west-1:123456789012:inference-profile/{MODEL}"
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}
client = boto3.client("bedrock-runtime", config=Config(retries={"total_max_attempts": 1}))


def read_converse_stream(stream):
    blocks = {}
    for event in stream:
        if start := event.get("contentBlockStart"):
            blocks[start["contentBlockIndex"]] = {"toolUse": start["start"]["toolUse"] | {"input": ""}}
        elif (delta := event.get("contentBlockDelta")) and "text" in delta["delta"]:
            blocks.setdefault(delta["contentBlockIndex"], {"text": ""})["text"] += delta["delta"]["text"]
        elif delta:
            blocks[delta["contentBlockIndex"]]["toolUse"]["input"] += delta["delta"]["toolUse"]["input"]
    assert "usage" in event["metadata"]
    for tool_use in filter(None, (block.get("toolUse") for block in blocks.values())):
        tool_use["input"] = json.loads(tool_use["input"])
    return list(blocks.values())


def run_converse(prompt, api):
    messages = [{"role": "user", "content": [{"text": prompt}]}]
    tools = {"tools": [{"toolSpec": {"name": "find_order", "inputSchema": {"json": SCHEMA}}}]}
    request = {"modelId": PROFILE_ARN if "arn" in api else MODEL, "messages": messages, "toolConfig": tools}
    while True:
        if api.endswith("stream"):
            blocks = read_converse_stream(client.converse_stream(**request)["stream"])
        else:
            blocks = client.converse(**request)["output"]["message"]["content"]
        if not (call := blocks[-1].get("toolUse")):
            return blocks[-1]["text"]
        result = {"toolUseId": call["toolUseId"], "content": [{"json": {"shipped": call["input"]["order"]}}]}
        messages += [{"role": "assistant", "content": blocks}, {"role": "user", "content": [{"toolResult": result}]}]


def run_anthropic(prompt, api):
    sdk = AnthropicBedrock(aws_access_key="own", aws_secret_key="own", max_retries=0)
    messages, tools = [{"role": "user", "content": prompt}], [{"name": "find_order", "input_schema": SCHEMA}]
    request = {"model": MODEL, "max_tokens": 100, "messages": messages, "tools": tools}
    while True:
        if api.endswith("stream"):
            with sdk.messages.stream(**request) as stream:
                blocks = stream.get_final_message().content
        else:
            blocks = sdk.messages.create(**request).content
        if (call := blocks[-1]).type == "text":
            return call.text
        tool_use = {"type": "tool_use", "id": call.id, "name": call.name, "input": call.input}
        result = {"type": "tool_result", "tool_use_id": call.id, "content": f"shipped {call.input['order']}"}
        messages += [{"role": "assistant", "content": [tool_use]}, {"role": "user", "content": [result]}]


def invoke_model(model, **body):
    return json.load(client.invoke_model(modelId=model, body=json.dumps(body))["body"])


def run(prompt):
    api = prompt.split()[0]
    if api == "environment":
        return json.dumps({name: value for name, value in os.environ.items() if name.startswith("AWS_")})
    if api == "llama":
        return invoke_model("meta.llama3-8b-instruct-v1:0", prompt=prompt)
    if api == "embeddings":
        assert invoke_model("amazon.titan-embed-text-v2:0", inputText=prompt)["embedding"]
        assert len(invoke_model("cohere.embed-english-v3", texts=["a", "b"])["embeddings"]) == 2
    try:
        return (run_anthropic if api.startswith("anthropic") else run_converse)(prompt, api)
    except ClientError as error:
        return f"{type(error).__name__} {error.response['Error']['Code']}"
