"""The floors that need a loop: `bare.py FUNCTION INTEGER...` does a workload's agent work with no harness."""

import json
import os
import sys
import time
from pathlib import Path
from urllib.request import Request, urlopen
lazy import socket
lazy import subprocess
lazy from concurrent.futures import ThreadPoolExecutor

lazy import agent
lazy import https_agent
lazy from support_agent import agent as support_agent

CONCURRENCY = 16
POLL_SECONDS = 0.01


def post_json(url, document):
    headers = {"Authorization": "Bearer dummy-key", "Content-Type": "application/json"}
    with urlopen(Request(url, json.dumps(document).encode(), headers)) as response:
        return response.read()


def complete_prompt(prompt):
    request = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": prompt}]}
    reply = json.loads(post_json(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", request))
    return reply["choices"][0]["message"]["content"]


def run_service(prompt_count):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([sys.executable, "service.py"], env=os.environ | {"PORT": str(port)}) as process:
        while prompt_count and process.poll() is None:
            try:
                post_json(f"http://127.0.0.1:{port}/", {"prompt": f"case {prompt_count}"})
                prompt_count -= 1
            except OSError:
                time.sleep(POLL_SECONDS)
        process.kill()


def run_services(process_count, prompt_count):
    with ThreadPoolExecutor(CONCURRENCY) as executor:
        list(executor.map(run_service, [prompt_count] * process_count))


def call_https_tools(trial_count):
    for index in range(trial_count):
        https_agent.answer_prompt(f"case {index}")


def run_scripted_conversations(trial_count):
    prompts = json.loads(Path("prompts.json").read_text())
    for _ in range(trial_count):
        agent.messages.clear()
        for prompt in prompts:
            agent.answer_prompt(prompt)


def run_simulated_conversations(trial_count, turn_count):
    for index in range(trial_count):
        agent.messages.clear()
        agent.answer_prompt(f"case {index}")
        for _ in range(turn_count - 1):
            agent.answer_prompt(complete_prompt("\n".join(message["content"] for message in agent.messages)))


def ask_support_questions(trial_count, judge_call_count):
    for index in range(trial_count):
        answer = support_agent.answer_message(f"How long do I have to return item {index}?", str(index))
        for _ in range(judge_call_count):
            complete_prompt(f'<context>{answer}</context><segment number="1">{answer}</segment>')


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(int, sys.argv[2:]))
