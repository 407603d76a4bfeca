"""The configs and the mock that promptfoo and evallanes share in the differential test."""

import json
import re
import shutil
from pathlib import Path

from support.provider import MockReply, RawResponse

CASES_DIRECTORY = Path(__file__).parents[1] / "promptfoo" / "cases"
FROZEN_FILE_NAME = "promptfoo_results.json"
URL_PLACEHOLDER = "http://mock.test"
_VERDICT = re.compile(r"verdict (true|false) ([\d.]+\d|\d)")


def copy_case(name, directory, mock_url):
    """Copy the case `name` into `directory`, with `mock_url` in its config."""
    shutil.copytree(
        CASES_DIRECTORY / name, directory, dirs_exist_ok=True, ignore=shutil.ignore_patterns(FROZEN_FILE_NAME)
    )
    config = directory / "promptfooconfig.yaml"
    config.write_text(config.read_text().replace(URL_PLACEHOLDER, mock_url))


def build_reply(call):
    """A model repeats the last message. A judge gives the verdict that its rubric names. A vector counts a, b and c."""
    if call.path.startswith("/service"):
        return RawResponse(200, {"data": {"text": call.body["question"], "length": len(call.body["question"])}})
    if call.path.endswith("/embeddings"):
        vectors = ([float(item["content"].count(letter)) for letter in "abc"] for item in call.history)
        data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        return RawResponse(200, {"data": data, "model": call.model, "usage": {"prompt_tokens": 1, "total_tokens": 1}})
    if "judge" in call.model:
        text = json.dumps(call.body)
        is_passed, score = _VERDICT.search(text).groups()
        if "steps" in text:  # promptfoo's g-eval asks for steps, and then for a score from 0 to 10.
            return json.dumps({"steps": ["Read it."], "score": round(float(score) * 10), "reason": "Mock."})
        return json.dumps({"reason": "Mock.", "score": float(score), "pass": is_passed == "true"})
    content = call.history[-1].get("content", "")
    text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
    text = text.replace("Repeat: ", "")  # Without a prefix, promptfoo sends JSON text as the list of messages.
    return MockReply(calls=[("look_up", {"order": 17})]) if text == "call the tool" else text


def list_requests(provider):
    """Return the sorted requests to `provider`. Graders' prompts differ by design, so only their models are listed."""
    grader_calls = [call for call in provider.calls if "judge" in call.model or call.path.endswith("/embeddings")]
    requests = [{"path": call.path, "body": call.body} for call in provider.calls if call not in grader_calls]
    requests += [{"grader": model} for model in {call.model for call in grader_calls}]
    return sorted(requests, key=lambda request: json.dumps(request, sort_keys=True))
