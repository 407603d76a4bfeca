"""Source code for custom agents in tests: `ask(text)` calls the model through the gateway."""

ASK = """
    import json, os, urllib.request
    def ask(text, url=None):
        body = json.dumps({"model": "gpt-test", "messages": [{"role": "user", "content": text}]}).encode()
        headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
        request = urllib.request.Request((url or os.environ["OPENAI_BASE_URL"]) + "/chat/completions", body, headers)
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
"""
