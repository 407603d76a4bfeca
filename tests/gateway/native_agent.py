"""Agents for the native protocols. `send_requests` takes its requests from the prompt, and uses no SDK."""

import json
import os
import string
import urllib.error
import urllib.request


def send_request(method, url, body=None, headers=None):
    """$NAME in `url` and `headers` is an environment variable."""

    def expand(text):
        return string.Template(text).substitute(os.environ)

    url = expand(url if url.startswith(("$", "http")) else f"$EVALLANES_GATEWAY_URL{url}")
    headers = {"authorization": "Bearer $EVALLANES_TOKEN"} if headers is None else headers
    request = urllib.request.Request(
        url,
        data=None if body is None else json.dumps(body).encode(),
        headers={name: expand(value) for name, value in headers.items()},
        method=method,
    )
    with urllib.request.urlopen(request) as response:
        return response.read().decode()


def send_requests(prompt):
    return "\n".join(send_request(*arguments) for arguments in json.loads(prompt))


def ignore_errors(prompt):
    for arguments in json.loads(prompt):
        try:
            send_request(*arguments)
        except urllib.error.HTTPError as error:
            print(error)
    return "ok"


def ask_model(prompt):
    """Return the text of a complete streamed reply. `prompt` is the protocol and the framing."""
    if prompt == "ollama stream":
        text = send_request("POST", "$OLLAMA_HOST/api/generate", {"model": "m", "prompt": "Hello."}, {})
        chunks = list(map(json.loads, text.splitlines()))
        assert chunks[-1]["done"]
        return "".join(chunk["response"] for chunk in chunks)
    is_array, body = prompt == "gemini array", {"contents": [{"parts": [{"text": "Hello."}]}]}
    text = send_request("POST", "/v1/models/m:streamGenerateContent" + ("" if is_array else "?alt=sse"), body)
    events = json.loads(text) if is_array else map(json.loads, text.split("data: ")[1:])
    candidates = [event["candidates"][0] for event in events]
    assert candidates[-1]["finishReason"]
    return "".join(candidate["content"]["parts"][0]["text"] for candidate in candidates)


def ask_model_with_retry(prompt):
    try:
        return ask_model(prompt)
    except Exception:
        return ask_model(prompt)
