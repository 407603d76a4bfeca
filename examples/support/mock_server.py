"""A mock of the orders API and of OpenAI's API, for recording with no account: `python mock_server.py [PORT]`.

Fixed rules play the agent's model, the judge and the simulated user. They exercise the agent's code, and say nothing
about a real model's quality.
"""

import json
import re
import sys
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ORDER = {"item": "kettle", "status": "shipped", "arrives": "Friday"}


def embed_text(text, dimensions):
    """Return the hashed word counts of `text`."""
    vector = [0.0] * dimensions
    for word in re.findall(r"[a-z]{4,}", text.lower()):
        vector[zlib.crc32(word.encode()) % dimensions] += 1
    return vector


def build_tool_call(messages, name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"content": None, "tool_calls": [{"id": f"call_{len(messages)}", "type": "function", "function": function}]}


def build_agent_reply(messages):
    text = messages[-1]["content"]
    if messages[-1]["role"] == "tool":
        template = {
            "get_order": "Your {item} has {status}.",
            "refund_order": "I refunded ${amount} for order {order_id}.",
            "open_ticket": "I am sorry about that. I opened ticket {ticket_id}.",
        }.get(messages[-2]["tool_calls"][0]["function"]["name"])
        return {"content": template.format(**json.loads(text)) if template else text.partition(": ")[2]}
    conversation = " ".join(message["content"] or "" for message in messages[1:])
    if "arrive" in text and (day := re.search(r'"arrives": "(\w+)"', conversation)):
        return {"content": f"It arrives on {day[1]}."}
    if order := re.search(r"order (\d+)", text):
        if "damaged" in text:
            return build_tool_call(messages, "open_ticket", order_id=int(order[1]), summary=text)
        name = "refund_order" if "money back" in conversation else "get_order"
        return build_tool_call(messages, name, order_id=int(order[1]))
    if "money back" in text or "arrive" in text:
        return {"content": "What is the order number?"}
    return build_tool_call(messages, "search_articles", query=text)


def build_judge_reply(prompt):
    """Label each segment of the answer as supported if the context contains it verbatim."""
    context = prompt.partition("</context>")[0].partition("<context>")[2]
    segments = re.findall(r'<segment number="(\d+)">(.*?)\s*</segment>', prompt, re.DOTALL)
    verdict = {f"segment_{number}": [{"claim": text, "supported": text in context}] for number, text in segments}
    return {"content": json.dumps(verdict)}


def build_user_reply(prompt):
    return {"content": "[GOAL_MET]" if "refunded" in prompt else "It is order 17. Hurry up."}


def build_completion(request):
    prompt = request["messages"][-1]["content"]
    if "tools" in request:
        message = build_agent_reply(request["messages"])
    else:
        message = build_user_reply(prompt) if "<conversation>" in prompt else build_judge_reply(prompt)
    finish_reason = "tool_calls" if "tool_calls" in message else "stop"
    return {
        "id": f"chatcmpl-{len(request['messages'])}",
        "object": "chat.completion",
        "model": request["model"],
        "choices": [{"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": 200, "completion_tokens": 20, "total_tokens": 220},
    }


def build_embeddings(request):
    data = [
        {"object": "embedding", "index": index, "embedding": embed_text(text, request["dimensions"])}
        for index, text in enumerate(request["input"])
    ]
    usage = {"prompt_tokens": 20, "total_tokens": 20}
    return {"object": "list", "model": request["model"], "data": data, "usage": usage}


class MockHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_json(ORDER)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/refunds":
            self.send_json({"order_id": request["order_id"], "amount": 39})
        else:
            self.send_json(build_embeddings(request) if self.path == "/v1/embeddings" else build_completion(request))

    def send_json(self, document):
        is_authorized = self.headers.get("Authorization", "").startswith("Bearer ")
        body = json.dumps(document if is_authorized else {"error": "missing Authorization header"}).encode()
        self.send_response_only(200 if is_authorized else 401)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 9000), MockHandler) as server:
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
