"""An agent that keeps its conversation in memory. As a program, it answers the prompt on stdin."""

import json
import os
import sys
from urllib.request import Request, urlopen

messages = []


def answer_prompt(prompt):
    messages.append({"role": "user", "content": prompt})
    body = json.dumps({"model": "gpt-4o-mini", "messages": messages}).encode()
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"}
    with urlopen(Request(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body, headers)) as response:
        messages.append(json.load(response)["choices"][0]["message"])
    return messages[-1]["content"]


if __name__ == "__main__":
    print(answer_prompt(sys.stdin.read()))
