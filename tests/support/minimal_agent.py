"""The source of a user's own agent that starts quickly: one model call, and an apology if that fails."""

BOT = """
import json, os, urllib.request

def run(prompt):
    messages = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": prompt}]
    body = json.dumps({"model": "gpt-test", "messages": messages}).encode()
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    try:
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
    except OSError:
        return "Sorry."
"""
