"""`agent.py`, after ten requests to the HTTPS API at $TOOL_URL on a kept-alive connection."""

import os

import agent
import httpx

client = httpx.Client(base_url=os.environ["TOOL_URL"], headers={"Authorization": "Bearer tool_9f8Kq2LmZx71Vb"})


def answer_prompt(prompt):
    agent.messages.clear()
    pages = [client.get("/orders", params={"query": prompt, "page": page}).json() for page in range(10)]
    return agent.answer_prompt(f"{prompt}: {sum(len(page['orders']) for page in pages)} orders")
